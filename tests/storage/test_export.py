import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from riemdask.errors import InputError
from riemdask.storage import export
from riemdask.storage.export import export_table

NAMES = ["=1+1", "@a", "-b", " +c", 'x\r=2,"y"']


def results():
    return xr.Dataset(
        {
            "label": ("sample", np.array(NAMES, object)),
            "scores": (("sample", "component"), -np.arange(10).reshape(5, 2) / 3),
            "prediction": (("output", "sample"), np.ones((1, 5))),
            "mean": ("component", [0, 1]),
        },
        {"sample": np.array(NAMES, object), "component": ["pga0", "pga1"], "output": ["Age"]},
        {"id_name": "=id"},
    ).chunk(sample=2)


def test_csv_keeps_text_as_text_and_numbers_exact(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_BATCH_CELLS", 1)
    export_table(results(), tmp_path / "t.csv")
    with open(tmp_path / "t.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=id", "label", "pga0", "pga1", "prediction_Age"]
    safe = ["'=1+1", "'@a", "'-b", "' +c", NAMES[-1]]
    assert [row[:2] for row in rows] == [[name, name] for name in safe]
    assert [list(map(float, row[2:4])) for row in rows] == results().scores.values.tolist()


def test_parquet_keeps_text_unchanged_and_counts_rows_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_BATCH_CELLS", 1)
    export_table(results().drop_vars("sample").label, tmp_path / "t.parquet")
    table = pd.read_parquet(tmp_path / "t.parquet")
    assert table.to_dict("list") == {"sample": [0, 1, 2, 3, 4], "label": NAMES}


def test_a_failed_export_keeps_the_earlier_file(tmp_path):
    (tmp_path / "t.csv").write_text("earlier")
    broken = results().scores.copy(
        data=results().scores.data.map_blocks(lambda block: 1 / 0, meta=np.empty((0, 0)))
    )
    with pytest.raises(ZeroDivisionError):
        export_table(broken, tmp_path / "t.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
    with pytest.raises(InputError, match="must end in"):
        export_table(broken, tmp_path / "t.txt")


def test_a_small_table_with_its_index(tmp_path):
    export.write_csv(pd.DataFrame({"=a": [-1.5]}, pd.Index(["=a"], name="x")), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes() == b"x,'=a\r\n'=a,-1.5\r\n"
