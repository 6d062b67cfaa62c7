import re

import numpy as np
import pandas as pd
import pytest

from riemdask.errors import InputError
from riemdask.pipeline.commands.init import init
from riemdask.pipeline.config_file import load_config, parse_config
from riemdask.storage.options import InputOptions
from riemdask.storage.readers.dataset import read_input


def people(rows=60):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 3)), columns=["a", "b", "kg"])
    return frame.assign(SubjectId=range(rows), lbs=2.2 * frame.kg, site=np.arange(rows) % 3)


def test_the_configuration_fits_the_table(tmp_path):
    frame = people()
    frame["guess"] = frame.kg + 0.2 * frame.a
    frame["smokes"] = frame.b > 0
    frame.loc[5, ["a", "guess", "site"]] = np.nan
    frame.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    message = init([tmp_path / "t.csv"], tmp_path / "run.toml", InputOptions(target="kg"))
    assert "Dropped" not in message
    assert "Left out for giving the target away: 'lbs'." in message
    assert "follow the target almost exactly: 'guess'." in message
    assert "few whole numbers: 'site'." in message
    assert 'path = "t.csv"' in (tmp_path / "run.toml").read_text()
    config = load_config(tmp_path / "run.toml")
    assert (config.input.id, config.test.fraction) == ("SubjectId", 0.2)
    assert (config.metric.kind, config.metric.form) == ("tangent", "full")
    assert (config.prepare.encode, config.input.drop) == (True, ["lbs"])
    assert "missing" not in config.input.model_fields_set
    assert message.endswith(f"riemdask predict {tmp_path / 'run-results'} FILE")


def test_rows_are_dropped_if_that_is_asked_for(tmp_path):
    frame = people()
    frame.loc[5, "a"] = np.nan
    frame.to_csv(tmp_path / "t.csv", index=False)
    message = init([tmp_path / "t.csv"], tmp_path / "run.toml", InputOptions(missing="drop"))
    assert "Dropped 1 incomplete row of 60: row 7" in message
    config = load_config(tmp_path / "run.toml")
    assert read_input(config.input.path, config.input).X.shape == (59, 5)


@pytest.mark.parametrize(
    ("shape", "gap", "encode", "missing"),
    [
        ((4,), None, False, False),
        ((4,), "X", True, False),
        ((4,), "label", False, False),
        ((3, 3), "X", False, True),
        ((3, 3), "label", False, False),
    ],
)
def test_an_array_is_encoded_only_to_fill_its_gaps(tmp_path, shape, gap, encode, missing):
    arrays = {"X": np.random.default_rng(0).normal(size=(60, *shape)), "label": np.arange(60.0) % 2}
    if gap:
        arrays[gap].flat[7] = np.nan
    np.savez(tmp_path / "d.npz", **arrays)
    init([tmp_path / "d.npz"], tmp_path / "run.toml", InputOptions())
    config = load_config(tmp_path / "run.toml")
    assert (config.prepare.encode, "missing" in config.input.model_fields_set) == (encode, missing)


@pytest.mark.parametrize(("n_columns", "reduced"), [(10, None), (45, 30)])
def test_the_encoded_width_decides_on_a_reduction(tmp_path, n_columns, reduced):
    random = np.random.default_rng(0)
    # Each has many gaps, and so gets a second feature that flags them.
    values = np.where(
        random.random((400, n_columns)) < 0.3, np.nan, random.random((400, n_columns))
    )
    pd.DataFrame(values).add_prefix("size").assign(tree=["ash", "elm"] * 200).to_csv(
        tmp_path / "t.csv", index=False
    )
    message = init([tmp_path / "t.csv"], tmp_path / "run.toml", InputOptions())
    assert "whole numbers" not in message
    assert load_config(tmp_path / "run.toml").prepare.n_components == reduced


@pytest.mark.parametrize(("n_labelled", "is_tested"), [(49, False), (50, True)])
def test_only_labelled_rows_make_a_table_testable(tmp_path, n_labelled, is_tested):
    frame = people(200)
    frame["site"] = frame["site"].where(frame.index < n_labelled)
    frame.to_csv(tmp_path / "t.csv", index=False)
    message = init([tmp_path / "t.csv"], tmp_path / "run.toml", InputOptions(label="site"))
    assert f"The label is missing in {200 - n_labelled} of 200 rows" in message
    assert (load_config(tmp_path / "run.toml").test is not None) == is_tested


def test_a_label_of_minus_one_is_pointed_out_with_a_way_that_works(tmp_path):
    frame = people(120).assign(site=np.arange(120) % 4 - 1)
    frame.loc[3, "b"] = -1
    frame.to_csv(tmp_path / "t.csv", index=False)
    arguments = [tmp_path / "t.csv"], tmp_path / "run.toml"
    message = init(*arguments, InputOptions(label="site"))
    assert "(--missing-values=-1), which also makes a gap of each -1 in 'b'." in message
    message = init(*arguments, InputOptions(label="site", missing_values="-1"), force=True)
    assert "The label is missing in 30 of 120 rows" in message
    assert "counts as a class" not in message


def test_every_commented_choice_is_valid(tmp_path):
    np.savez(tmp_path / "d.npz", X=np.ones((20, 15, 15)), label=np.arange(20) % 2)
    init([tmp_path / "d.npz"], tmp_path / "run.toml", InputOptions())
    text = re.sub(r"(?m)^# (\[|\w+ = )", r"\1", (tmp_path / "run.toml").read_text())
    config = parse_config(text)
    assert (config.prepare.n_components, config.prepare.deskew) == (10, True)
    assert config.neighbors is not None
    assert config.correlate is not None


@pytest.mark.parametrize(("shape", "width"), [((8, 8), 50), ((64,), None), ((257,), 50)])
def test_labels_get_a_map_and_images_or_wide_tables_are_reduced(tmp_path, shape, width):
    rows = np.arange(120)
    np.savez(tmp_path / "d.npz", X=np.ones((120, *shape)), label=rows % 2, target=rows / 7)
    init([tmp_path / "d.npz"], tmp_path / "run.toml", InputOptions())
    config = load_config(tmp_path / "run.toml")
    assert (config.prepare.n_components, config.classification.n_components) == (width, 2)
    text = re.sub(r"(?m)^# (\[|\w+ = )", r"\1", (tmp_path / "run.toml").read_text())
    assert len(parse_config(text).baselines.methods) == 3


def test_a_target_of_classes_is_offered_as_a_label(tmp_path):
    frame = people().assign(kind=["ash", "elm"] * 30, typo=["1.5"] * 59 + ["1.5x"])
    frame.to_csv(tmp_path / "t.csv", index=False)
    arguments = [tmp_path / "t.csv"], tmp_path / "run.toml"
    with pytest.raises(InputError, match=r"words, such as 'ash'.* give --label kind"):
        init(*arguments, InputOptions(target="kind", drop="typo"))
    with pytest.raises(InputError, match="is not a number"):
        init(*arguments, InputOptions(target="typo"))
    assert "give it as --label" in init(*arguments, InputOptions(target="site", drop="typo"))


@pytest.mark.parametrize(("column", "role"), [("site", "label"), ("kg", "target")])
def test_a_column_called_target_is_a_class_or_a_number(tmp_path, column, role):
    people().rename(columns={column: "Target"}).to_parquet(tmp_path / "t.parquet")
    assert "guessed" in init([tmp_path / "t.parquet"], tmp_path / "run.toml", InputOptions())
    assert getattr(load_config(tmp_path / "run.toml").input, role) == ["Target"]


def test_users_text_stays_text(tmp_path):
    name = 'x"\n[cluster]\nworkers = 9 # \\ \x7f 😀'
    people().rename(columns={"kg": name, "lbs": name + "!"}).to_parquet(tmp_path / 'a "b".parquet')
    message = init([tmp_path / 'a "b".parquet'], tmp_path / "$(x).toml", InputOptions(target=name))
    config = load_config(tmp_path / "$(x).toml")
    assert config.input.target == [name]
    assert config.cluster.workers != 9
    assert "/$(x).toml'\n" in message
    assert message.endswith("/$(x)-results' FILE")


def test_an_existing_file_is_kept_unless_forced(tmp_path):
    people().to_csv(tmp_path / "t.csv")
    (tmp_path / "run.toml").write_text("mine")
    for name, force in [("run.toml", False), ("t.csv", True)]:
        with pytest.raises(InputError, match="exists already"):
            init([tmp_path / "t.csv"], tmp_path / name, InputOptions(), force)
    assert (tmp_path / "run.toml").read_text() == "mine"
    init([tmp_path / "t.csv"], tmp_path / "run.toml", InputOptions(), force=True)
    assert load_config(tmp_path / "run.toml").output.export == ["csv"]


def test_a_spreadsheet_s_day_numbers_are_pointed_out(tmp_path):
    people().assign(seen=45_000 + 7 * np.arange(60)).to_csv(tmp_path / "t.csv", index=False)
    message = init([tmp_path / "t.csv"], tmp_path / "run.toml", InputOptions())
    assert "dates as a spreadsheet counts them: 'seen'." in message


@pytest.mark.parametrize(
    ("classes", "marks"),
    [
        (["yes", "no", "NA"], ["NA"]),
        (["AD", "CN", "MCI", "NA", "NULL"], ["NA", "NULL"]),
        (["EU", "APAC", "NA"], []),
        (["DE", "FR", "ZA", "BW", "KE", "NA"], []),
        (["mild", "severe", "None"], []),
        (["yes", "NA"], []),
    ],
)
def test_a_label_that_r_writes_for_a_gap_is_marked(tmp_path, classes, marks):
    people().assign(label=np.resize(classes, 60)).to_csv(tmp_path / "t.csv", index=False)
    message = init([tmp_path / "t.csv"], tmp_path / "run.toml", InputOptions())
    assert load_config(tmp_path / "run.toml").input.missing_values == marks
    assert ("is taken to mark rows without a label" in message) == bool(marks)
    assert ("kept as unlabelled" in message) == bool(marks)
    assert ("was kept as a class" in message) != bool(marks)


def test_a_table_without_a_usable_column_is_refused_in_its_own_words(tmp_path):
    kind = ["ash", "elm"] * 20
    pd.DataFrame({"site": 7, "again": kind, "kind": kind}).to_csv(tmp_path / "t.csv", index=False)
    reasons = r"'site' \(constant\).*'again' \(a copy of the label\)"
    with pytest.raises(InputError, match=f"^The input has no column left.*{reasons}"):
        init([tmp_path / "t.csv"], tmp_path / "run.toml", InputOptions(label="kind"))


def coordinates(form):
    X = np.random.default_rng(0).normal(size=(200, 20)) * np.geomspace(5, 0.5, 20)
    shuffled = X[:, np.argsort(np.arange(20) % 3)]
    directions = shuffled / np.linalg.norm(shuffled, axis=1, keepdims=True)
    frame = pd.DataFrame(X).add_prefix("v")
    return {
        "components": frame,
        "named": pd.DataFrame(shuffled[:, :3], columns=["PC_1", "PC_2", "PC_3"]),
        "directions": pd.DataFrame(directions.round(3)).add_prefix("v"),
        "with text": frame.assign(id=range(200), text=[f"note number {n}" for n in range(200)]),
        "measurements": pd.DataFrame(shuffled).add_prefix("v"),
        "with words": frame.assign(site=["north", "south"] * 100),
        "with a gap": frame.mask(frame == X[7, 3]),
        "with a label": frame.assign(label=[0, 1] * 100),
    }[form]


@pytest.mark.parametrize("form", ["components", "named", "directions", "with text"])
def test_components_and_embeddings_keep_their_scale(tmp_path, form):
    coordinates(form).to_csv(tmp_path / "t.csv", index=False)
    assert "keep their scale" in init([tmp_path / "t.csv"], tmp_path / "run.toml", InputOptions())
    config = load_config(tmp_path / "run.toml")
    assert (config.prepare.encode, config.prepare.standardize) == (False, False)
    X = read_input(config.input.path, config.input)["X"].values
    np.testing.assert_allclose(X, coordinates(form).select_dtypes(float))


def test_an_array_of_components_keeps_its_scale(tmp_path):
    np.save(tmp_path / "x.npy", coordinates("components").to_numpy())
    init([tmp_path / "x.npy"], tmp_path / "run.toml", InputOptions())
    assert load_config(tmp_path / "run.toml").prepare.standardize is False


@pytest.mark.parametrize("form", ["measurements", "with words", "with a gap", "with a label"])
def test_other_tables_are_still_encoded(tmp_path, form):
    coordinates(form).to_csv(tmp_path / "t.csv", index=False)
    init([tmp_path / "t.csv"], tmp_path / "run.toml", InputOptions())
    assert load_config(tmp_path / "run.toml").prepare.encode
