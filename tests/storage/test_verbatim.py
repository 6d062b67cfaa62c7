import numpy as np
import pytest

from riemdask.storage.options import InputOptions
from riemdask.storage.readers.verbatim import read_excerpt


@pytest.mark.parametrize(("last", "names"), [("", ["a", "b"]), ("late", ["a", "b", "column 3"])])
def test_a_column_without_a_name_is_shown_only_if_it_has_a_cell(tmp_path, last, names):
    (tmp_path / "t.csv").write_text(f"a,b,\n1,x,\n2,y,\n3,z,{last}\n")
    excerpt = read_excerpt([str(tmp_path / "t.csv")], InputOptions(), [], 10, np.array([0]))
    assert list(excerpt.texts) == names
    assert excerpt.n_columns == len(names)
