"""What a second run reuses, and what a failed one leaves."""

import errno
import shutil
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import xarray as xr
import zarr

import riemdask as rd
from riemdask._source import SOURCE
from riemdask.pipeline.cluster.compute import Compute
from riemdask.pipeline.commands.status import read_status
from riemdask.pipeline.config_file import parse_config
from riemdask.pipeline.ingest import stage_input
from riemdask.pipeline.run import run
from riemdask.storage.options import InputOptions
from riemdask.storage.output.checkpoints import StageStore
from tests.pipeline.conftest import Project, make_table

pytestmark = pytest.mark.slow

FLAT = '[metric]\nkind = "euclidean"\n'


def redone(finished):
    stages = finished.summary["stages"]
    return [s["name"] for s in stages if not s["reused"] and s["fingerprint"]][1:]


def assert_same_bits(left, right):
    xr.testing.assert_identical(left.drop_attrs(), right.drop_attrs())


def test_only_stages_downstream_of_a_change_are_redone(project, solved_rows, monkeypatch):
    first = project.run()
    solved_rows.clear()
    with monkeypatch.context() as patch:
        patch.setattr("riemdask.pipeline.cluster.compute.Compute.start_cluster", pytest.fail)
        project.write(project.table)
        again = project.run("[solver]\nmax_iter = 50\n[cluster]\nworkers = 3")
    assert (again.is_new, again.summary["run"]) == (False, first.summary["run"])
    assert "nothing had changed" in str(read_status(project.output))

    assert redone(project.run("[pga]\nn_components = 2")) == ["pga", "evaluation"]
    assert redone(project.run("[regression]\nalpha = 1")) == ["regression", "evaluation"]
    assert redone(project.run(output='export = "csv"')) == []
    assert not solved_rows
    downstream = ["mean", "pga", "regression", "evaluation"]
    assert redone(project.run("[metric]\nrho = 0.5")) == ["metric", *downstream]
    assert not (project.output / "scores.csv").exists()
    monkeypatch.setattr("riemdask.pipeline.stages.code_version", lambda: "another")
    assert redone(project.run("[metric]\nrho = 0.5"))[0] == "prepare"


def test_a_zarr_store_changed_in_place_is_noticed(tmp_path, in_process, monkeypatch):
    array = zarr.create_array(tmp_path / "X.zarr", data=np.random.default_rng(0).random((50, 3)))
    config = parse_config(
        f'[input]\npath = "X.zarr"\n[prepare]\nstandardize = false\n{FLAT}', tmp_path
    )
    run(config)
    assert not run(config).is_new
    array[49, 2] += 0.5
    assert run(config).is_new
    np.testing.assert_allclose(rd.open_results(config.output.path)["mean"], array[:].mean(axis=0))

    def write_meanwhile(*args):
        array[0, 0] += 1
        return ""

    array[1, 1] = 7
    monkeypatch.setattr("riemdask.pipeline.publish.render_report", write_meanwhile)
    with pytest.raises(rd.InputError, match="changed while the run was reading it"):
        run(config)


def test_a_kept_model_only_solves_new_rows(project, monkeypatch):
    keep = '[model]\non_new_data = "keep"\n'
    project.run(keep, output="keep = 1")
    before = project.results()
    for size in (270, 300):
        project.write(make_table(size))
        summary = project.run(keep, output="keep = 1").summary
        assert (summary["mode"], summary["model"]["fitted_in_run"]) == ("keep", 1)
        assert summary["solves"] == 30
    after = project.results()
    np.testing.assert_array_equal(after["components"], before["components"])
    np.testing.assert_allclose(after["scores"][:240], before["scores"], atol=1e-12)
    assert not project.run(keep).is_new
    monkeypatch.setattr("riemdask.pipeline.reuse.code_version", lambda: "a later release")
    assert project.run(keep).summary["mode"] == "keep"
    assert project.run(keep + "[pga]\nn_components = 2").summary["mode"] == "fit"


@pytest.mark.parametrize("held_out", ["", "[test]\nfraction = 0.2\n"])
def test_only_changed_rows_are_solved_whatever_the_chunks(project, held_out):
    settings = '[prepare]\nn_components = 3\n[metric]\nform = "full"\nmax_samples = 200\n'
    text = project.configure(f'{held_out}{settings}[model]\non_new_data = "keep"').read_text()
    project.write(make_table(1000))
    run(parse_config(text.replace("chunk_rows = 100", "chunk_rows = 300"), project.folder))
    table = make_table(1010)
    table.loc[500, "a"] += 1
    project.write(table)
    assert run(parse_config(text, project.folder)).summary["solves"] == 11
    reused = project.results()
    shutil.rmtree(project.output / "stages")
    assert run(parse_config(text.replace('"out"', '"out"\nexport = "csv"'), project.folder)).is_new
    np.testing.assert_allclose(reused["scores"], project.results()["scores"], atol=1e-13)


def test_a_warm_refit_starts_near_the_mean_and_ends_at_it(project, tmp_path_factory):
    settings = '[metric]\nkind = "covariance"\nn_centers = 3\n'
    warm = settings + '[model]\non_new_data = "warm"'
    project.run(warm)
    cold = Project(tmp_path_factory.mktemp("cold"))
    for each in (project, cold):
        each.write(make_table(241))
    started_warm, started_cold = project.run(warm).summary, cold.run(settings).summary
    assert (started_warm["mode"], started_cold["mode"]) == ("warm", "fit")
    assert started_warm["solves"] < started_cold["solves"]
    ours, theirs = project.results(), cold.results()
    assert ours["residual"][0] < theirs["residual"][0] / 3
    np.testing.assert_allclose(ours["mean"], theirs["mean"], atol=2e-5)
    assert not project.run(warm).is_new
    project.write(make_table(241).drop(columns="d"))
    assert project.run(warm).summary["mode"] == "fit"


def test_a_refit_does_not_reuse_a_mean_that_started_warm(project):
    settings = '[metric]\nkind = "covariance"\nn_centers = 3\n'
    for size in (60, 63):
        project.write(make_table(size))
        summary = project.run(settings + '[model]\non_new_data = "warm"').summary
    assert (summary["mode"], project.run(settings).summary["mode"]) == ("warm", "fit")
    refitted = project.results()
    shutil.rmtree(project.output)
    project.run(settings)
    assert_same_bits(refitted, project.results())


def test_a_column_that_a_kept_model_never_used_may_be_dropped_or_taken_up(project):
    source = 'label = "kind"\ntarget = "y"\n'
    keep = f'{FLAT}[correlate]\n[model]\non_new_data = "keep"\n'
    project.run(keep)
    project.write(make_table(250).assign(e=np.arange(250.0) % 7))
    assert project.run(keep).summary["correlation"]["n_variables"] == 4
    assert not project.run(keep).is_new
    assert project.run(keep, source + 'drop = "e"').summary["mode"] == "keep"
    assert project.run(FLAT + "[correlate]").summary["correlation"]["n_variables"] == 5


def test_a_kept_model_outlasts_a_new_file_of_labels(project):
    for day, size in enumerate((30, 33)):
        project.write(make_table(size))
        np.save(labels := project.folder / f"labels-{day}.npy", np.arange(size) % 3)
        source = f'label = "{labels.name}"\ndrop = "kind"'
        summary = project.run(FLAT + '[model]\non_new_data = "keep"', source).summary
        labels.unlink()
    assert summary["mode"] == "keep"


def test_other_code_reads_the_input_again(project, monkeypatch):
    arguments = [str(project.folder / "trees.csv")], InputOptions(), project.folder / "copy.zarr"
    before = stage_input(*arguments)[0].attrs["origin"]
    monkeypatch.setattr(SOURCE, "loaded", "another")
    assert stage_input(*arguments)[0].attrs["origin"] != before


def test_no_figure_of_diagnostics_ends_a_run(project, monkeypatch):
    read_text = Path.read_text

    def as_under_gvisor(file, *arguments, **keywords):
        return read_text(file, *arguments, **keywords).replace("VmHWM", "VmOther")

    def start_a_report_that_fails(compute):
        compute._performance = MagicMock(**{"__exit__.side_effect": KeyError("bandwidth")})

    monkeypatch.setattr(Path, "read_text", as_under_gvisor)
    monkeypatch.setattr("riemdask.pipeline.stages._PACKAGES", ["numpy", "no-metadata"])
    monkeypatch.setattr(Compute, "start_cluster", start_a_report_that_fails)
    summary = project.run(FLAT, output="performance_report = true").summary
    assert summary["cluster"]["driver_peak_memory"] is None
    assert summary["versions"].keys() == {"riemdask", "python", "numpy"}
    assert "performance report could not be made" in summary["warnings"][0]
    assert "performance.html" not in summary["files"]


def test_an_interrupted_mean_resumes_to_the_same_bits(project, tmp_path_factory, monkeypatch):
    whole = Project(tmp_path_factory.mktemp("whole"))
    iterations = whole.run().summary["mean"]["iterations"]
    save = StageStore.save_checkpoint

    def save_and_stop(*args):
        save(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(StageStore, "save_checkpoint", save_and_stop)
        for _ in range(iterations):
            with pytest.raises(KeyboardInterrupt):
                project.run()
    assert read_status(project.output).exit_code == 130
    with pytest.raises(rd.InputError, match="no finished run"):
        project.results()
    assert project.run().summary["solves"] == 240
    assert_same_bits(project.results(), whole.results())


def test_no_convergence_leaves_the_results_and_a_checkpoint(project):
    project.run(FLAT)
    before = project.results()
    with pytest.raises(rd.SolverError, match="max_iter=2"):
        project.run("[solver]\nmax_iter = 2")
    xr.testing.assert_identical(project.results(), before)
    status = read_status(project.output)
    assert status.exit_code == 3
    assert "mean          failed (iteration 2" in str(status)
    summary = project.run().summary
    assert summary["solves"] == 240 * (summary["mean"]["iterations"] - 2)


def test_a_checkpoint_with_a_changed_digit_is_not_resumed(project):
    with pytest.raises(rd.SolverError):
        project.run("[solver]\nmax_iter = 1")
    (checkpoint,) = project.output.glob("stages/*.checkpoint.json")
    checkpoint.write_text(checkpoint.read_text().replace("7", "8"))
    summary = project.run().summary
    assert "checkpoint.json is damaged" in str(read_status(project.output))
    assert summary["solves"] == 240 * summary["mean"]["iterations"]


def test_a_failure_while_publishing_leaves_the_earlier_results(project, monkeypatch):
    project.run(FLAT)
    before = project.results()

    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("riemdask.pipeline.publish.render_report", full)
    with pytest.raises(OSError, match="No space"):
        project.run(FLAT + "[pga]\nn_components = 1")
    xr.testing.assert_identical(project.results(), before)
    assert [path.name for path in (project.output / "runs").iterdir()] == ["000001"]
    assert "make room" in str(read_status(project.output))


def test_old_runs_and_their_stages_are_pruned(project):
    for count in (1, 2, 3):
        project.run(f"{FLAT}[pga]\nn_components = {count}", output="keep = 2")
    (project.output / "runs/notes.txt").write_text("mine")
    project.run(f"{FLAT}[pga]\nn_components = 4", output="keep = 2")
    kept = sorted(path.name for path in (project.output / "runs").iterdir())
    assert kept == ["000003", "000004", "notes.txt"]
    assert len(list((project.output / "stages").glob("pga*"))) == 4
    assert rd.open_results(project.output, run=3).sizes["component"] == 3


def test_damage_is_named_and_then_repaired(project):
    project.run(FLAT)
    before = project.results()
    (project.output / "report.html").unlink()
    assert not project.run(FLAT).is_new
    assert (project.output / "report.html").exists()

    (project.output / "latest/results.zarr/scores/c/1/0").write_bytes(b"cut")
    with pytest.raises(rd.StoreError, match="scores/c/1/0"):
        project.results()
    next(project.output.glob("stages/mean.*/logs*/coordinates/c/0/0")).unlink()
    assert redone(project.run(FLAT)) == ["mean"]
    assert "coordinates/c/0/0" in str(read_status(project.output))
    assert_same_bits(project.results(), before)


def test_an_output_folder_can_be_moved(project):
    project.run(FLAT)
    moved = project.folder / "moved [1]"
    shutil.move(project.output, moved)
    text = project.config.read_text().replace('"out"', '"moved [1]"')
    assert not run(parse_config(text, project.folder)).is_new
    assert rd.open_results(moved / "latest").sizes["sample"] == 240


def test_the_output_may_be_a_url(project, request):
    url = f"memory://{request.node.name}"
    text = project.configure(FLAT, output='keep = 1\nexport = "csv"').read_text()
    for extra in ("", "[pga]\nn_components = 2"):
        config = parse_config(text.replace('"out"', f'"{url}"') + extra, project.folder)
        assert run(config).is_new
    assert not run(config).is_new
    assert rd.open_results(url)["scores"].values.shape == (240, 2)
    assert len(read_status(url).summaries) == 1


def test_somebody_elses_files_are_not_overwritten(project):
    project.output.mkdir()
    (project.output / "scores.csv").write_text("mine")
    with pytest.raises(rd.InputError, match=r"scores\.csv is in the way"):
        project.run(FLAT)
    assert [path.name for path in project.output.iterdir()] == ["scores.csv"]
