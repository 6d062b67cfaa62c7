"""The MNIST job and the first demo.

    python benchmarks/main_job.py MNIST_FOLDER [--beside CHECKOUT] [--no-demo]

Another checkout is run in turn with this one, in this environment. Memory is that of all the
command's processes together, with shared pages counted once, so this needs Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parents[1]
COMMAND = Path(sys.executable).with_name("riemdask")
_PLACES = ("--input", "in.zarr", "--output", "out", "--workers", 2)
_SAMPLING_SECONDS = 1.0


def run(code: Path, folder: Path, cache: Path | None, *arguments: object) -> tuple[float, float]:
    """The seconds of a command, and its peak of MB."""
    settings = os.environ | {"PYTHONPATH": str(code.resolve())}
    if cache is not None:
        settings["NUMBA_CACHE_DIR"] = str(cache)
    words = [COMMAND, "-q", *map(str, arguments)]
    started = time.perf_counter()
    peak = 0
    command = psutil.Popen(words, cwd=folder, env=settings, stdout=subprocess.DEVNULL)
    while True:
        with suppress(psutil.TimeoutExpired):
            if command.wait(_SAMPLING_SECONDS):
                raise SystemExit(f"{words} failed.")
            return time.perf_counter() - started, peak / 1e6
        with suppress(psutil.Error):
            family = [command, *command.children(recursive=True)]
            peak = max(peak, sum(process.memory_full_info().pss for process in family))


def compile_seconds(code: Path, cache: Path) -> float:
    """How much longer the demo takes with an empty cache than with a full one."""
    with tempfile.TemporaryDirectory() as folder:
        first, second = (run(code, Path(folder), cache, "demo", "--output", n)[0] for n in "ab")
    print(f"{code.name}: the first demo takes {first:.1f} s, and the second {second:.1f} s")
    return first - second


def job(code: Path, cache: Path | None, mnist: Path) -> tuple[float, float]:
    (images,), (labels,) = (mnist.resolve().glob(f"train-{x}-*") for x in ("images", "labels"))
    config = code.resolve() / "workflows/mnist.toml"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        reading, _ = run(code, folder, cache, "ingest", images, "in.zarr", "--label", labels)
        running, peak = run(code, folder, cache, "run", config, *_PLACES)
        stages = json.loads((folder / "out/summary.json").read_text())["stages"]
    parts = ", ".join(f"{stage['name']} {stage['seconds']:.1f}" for stage in stages)
    print(f"{code.name}: {reading:.1f} + {running:.1f} s, {peak:.0f} MB ({parts})", flush=True)
    return reading + running, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("mnist", type=Path, help="the folder of MNIST's IDX files")
    parser.add_argument("--beside", type=Path, help="a checkout of other code to compare with")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-demo", action="store_true", help="only the job, with your own cache")
    options = parser.parse_args()
    checkouts = [HERE] if options.beside is None else [HERE, options.beside]
    with tempfile.TemporaryDirectory() as name:
        cache = None if options.no_demo else Path(name)
        waits = [compile_seconds(code, cache) for code in checkouts] if cache else []
        if len(waits) > 1:
            print(f"waiting for the compiler: {waits[0] / waits[1]:.2f} times as long", flush=True)
        for code in checkouts:
            job(code, cache, options.mnist)  # compiles what the demo doesn't use
        for _ in range(options.runs):
            ours, *others = (job(code, cache, options.mnist) for code in checkouts)
            for seconds, peak in others:
                print(f"ratios: time {ours[0] / seconds:.2f}, memory {ours[1] / peak:.2f}")


if __name__ == "__main__":
    main()
