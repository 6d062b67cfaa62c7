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
    frame.loc[5, "a"] = np.nan
    frame.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    message = init([tmp_path / "t.csv"], tmp_path / "run.toml", InputOptions(target="kg"))
    assert "Dropped 1 incomplete row of 60: row 7" in message
    assert "follow the target almost exactly: 'lbs'." in message
    assert "few whole numbers: 'site'." in message
    assert 'path = "t.csv"' in (tmp_path / "run.toml").read_text()
    config = load_config(tmp_path / "run.toml")
    assert (config.input.id, config.test.fraction) == ("SubjectId", 0.2)
    assert (config.metric.kind, config.metric.form) == ("tangent", "full")
    assert read_input(config.input.path, config.input).X.shape == (59, 4)


def test_every_commented_choice_is_valid(tmp_path):
    np.savez(tmp_path / "d.npz", X=np.ones((20, 15, 15)), label=np.arange(20) % 2)
    init([tmp_path / "d.npz"], tmp_path / "run.toml", InputOptions())
    text = re.sub(r"(?m)^# (\[|\w+ = )", r"\1", (tmp_path / "run.toml").read_text())
    config = parse_config(text)
    assert (config.prepare.n_components, config.prepare.deskew) == (10, True)
    assert config.neighbors is not None
    assert config.correlate is not None


@pytest.mark.parametrize(("shape", "width"), [((8, 8), 50), ((64,), None), ((101,), 50)])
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
    assert message.endswith("/$(x).toml'")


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
