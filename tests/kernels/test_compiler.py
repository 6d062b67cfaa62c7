import os
import subprocess
import sys
from pathlib import Path

import pytest

CALLER = """
from riemdask.kernels.compiler import kernel
from callee import value

@kernel
def twice():
    return 2 * value()

print(twice(), sum(twice.stats.cache_hits.values()))
"""
SOLVES = """
from benchmarks.sweep import draw

for seed in range(150):
    kind, metric, a, b = draw(seed)
    if kind.features <= 60:
        print(metric.log(b, a, on_failure="nan").tolist())
"""


@pytest.fixture
def run(tmp_path):
    source = tmp_path / "family"
    source.mkdir()
    (source / "caller.py").write_text(CALLER)

    def with_callee(value, cache):
        text = "from riemdask.kernels.compiler import helper\n@helper\ndef value(): return "
        (source / "callee.py").write_text(f"{text}{value}")
        settings = {"XDG_CACHE_HOME": str(cache), "NUMBA_CACHE_DIR": "", "TMPDIR": str(tmp_path)}
        command = [sys.executable, "-B", source / "caller.py"]
        printed = subprocess.check_output(command, env=os.environ | settings, text=True)
        assert {path.name for path in source.iterdir()} == {"caller.py", "callee.py"}
        return printed.split()

    return with_callee


def test_the_cache_serves_a_new_process_until_a_callee_changes(run, tmp_path):
    assert run(1, tmp_path / "cache") == ["2", "0"]
    assert run(1, tmp_path / "cache") == ["2", "1"]
    assert run(5, tmp_path / "cache") == ["10", "0"]


def test_the_cache_works_without_a_writable_home(run, tmp_path):
    (tmp_path / "file").touch()  # even root can make no folder inside a file
    assert run(1, tmp_path / "file") == ["2", "0"]
    assert run(1, tmp_path / "file") == ["2", "1"]


@pytest.mark.slow
def test_the_solver_gives_the_same_bits_freshly_compiled_and_from_the_cache(tmp_path):
    settings = {
        "cwd": Path(__file__).parents[2],
        "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
    }
    fresh, cached = (
        subprocess.check_output([sys.executable, "-c", SOLVES], **settings) for _ in range(2)
    )
    assert len(fresh.splitlines()) > 50
    assert fresh == cached
