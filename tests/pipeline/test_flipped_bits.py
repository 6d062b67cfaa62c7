"""A flipped bit is found wherever it lies, and is never spread or believed."""

import json

import numpy as np
import pytest

import riemdask as rd
from riemdask.pipeline.commands.status import read_status
from riemdask.pipeline.ingest import ingest
from riemdask.storage.output.folder import OutputFolder
from tests.pipeline.conftest import make_table

KEEP = '[metric]\nkind = "euclidean"\n[model]\non_new_data = "keep"\n'
OUTPUT = 'export = "csv"\nkeep = 1'
SUMMARIES = ("latest/summary.json", "latest/.summary-spare", "summary.json")


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


def flip_after(file, text):
    """The lowest bit of the next byte, which leaves a digit a digit."""
    content = file.read_bytes()
    file.write_bytes(flipped(content, 8 * (content.index(text) + len(text))))


def test_no_flipped_bit_leaves_a_record_readable(request):
    """Not even one in the seal's key, or one that makes the format's version a newer one."""
    folder = OutputFolder(f"memory://{request.node.name}")
    folder.write("record.json", {"run": 1, "mean": [0.5]})
    content = (folder / "record.json").read()
    assert folder.read("record.json") == json.loads(content)
    for bit in range(8 * len(content)):
        (folder / "record.json").write(flipped(content, bit))
        assert folder.read("record.json") is None, bit


def test_no_flipped_bit_makes_a_store_pass_for_another_programs(project):
    store = project.folder / "trees.zarr"
    ingest([str(project.folder / "trees.csv")], store)
    content = (store / "zarr.json").read_bytes()
    for byte in [*range(160), content.rindex(b'"shape":[240') + len('"shape":[2')]:
        (store / "zarr.json").write_bytes(flipped(content, 8 * byte + 1))
        with pytest.raises(rd.StoreError, match=r"zarr\.json is damaged"):
            rd.open_dataset(store)


@pytest.mark.slow
def test_each_file_is_mended_and_the_model_kept(project):
    project.write(make_table(30))
    project.run(KEEP, output=OUTPUT)
    components = project.results()["components"]
    places = [(name, b'"seed": ') for name in SUMMARIES]
    places += [("latest/summary.json", b'"format_version": '), ("latest/summary.json", b'"riemd')]
    places += [(".riemdask-ledger", b"attempts/0"), ("attempts/*.json", b'"exit_code": ')]
    places += [("scores.csv", b"tree"), ("latest/scores.csv", b"tree"), ("report.html", b"<")]
    places += [("latest/model.zarr/zarr.json", b'"riemdask_format":')]
    for size, (pattern, text) in enumerate(places, start=31):
        file = max(project.output.glob(pattern))
        flip_after(file, text)
        assert project.results().attrs["summary"]["settings"]["seed"] == 0
        project.write(make_table(size))
        summary = project.run(KEEP, output=OUTPUT).summary
        assert (summary["mode"], summary["model"]["fitted_in_run"]) == ("keep", 1), pattern
        assert file.name in str(read_status(project.output)).partition("Found: ")[2], pattern
        np.testing.assert_array_equal(project.results()["components"], components)


@pytest.mark.slow
def test_a_damaged_summary_is_restored_from_its_spare(project):
    project.run(KEEP)
    content = (project.output / "summary.json").read_bytes()
    flip_after(project.output / SUMMARIES[0], b'"n_samples": ')
    assert not project.run(KEEP).is_new
    assert {(project.output / name).read_bytes() for name in SUMMARIES} == {content}


@pytest.mark.slow
def test_an_earlier_attempt_does_not_pass_for_one_whose_record_is_damaged(project):
    project.run(KEEP)
    with pytest.raises(rd.InputError):
        project.run(KEEP, source='label = "nothing"')
    flip_after(project.output / "attempts/000002.json", b'"exit_code": ')
    status = read_status(project.output)
    assert status.exit_code == 2
    assert "000002.json is missing or damaged" in str(status)


@pytest.mark.slow
def test_a_run_that_has_lost_every_summary_costs_no_kept_model(project):
    project.run(KEEP)
    project.run(KEEP + "[pga]\nn_components = 2")
    (project.output / "summary.json").unlink()
    (project.output / "report.html").unlink()
    for name in SUMMARIES[:2]:
        flip_after(project.output / name, b'"seed": ')
    with pytest.raises(rd.StoreError, match=r"000002/summary\.json is damaged.*Restore it"):
        project.run(KEEP + "[pga]\nn_components = 2")
    assert rd.load(project.output / "runs/000002/model.zarr")[-1].n_components_ == 2
    with pytest.raises(rd.StoreError, match="is damaged"):
        project.results()
    assert project.run(KEEP.replace("keep", "refit")).summary["mode"] == "fit"
    assert project.results().sizes["component"] == 4
