import shutil
from pathlib import Path

import riemdask
from riemdask._source import SOURCE, source_hash


def test_the_hash_follows_the_code_and_nothing_else(tmp_path):
    copy = shutil.copytree(Path(riemdask.__file__).parent, tmp_path / "elsewhere")
    errors = copy / "errors.py"
    errors.write_bytes(errors.read_bytes().replace(b"\n", b"\r\n"))
    for stray in ("._errors.py", "errors.py~", "errors.py.orig"):
        (copy / stray).write_text("left behind")
    seen = [source_hash(copy)]
    assert seen == [SOURCE.loaded]
    for name in ("errors.py", "pipeline/report/page.html.j2"):
        (copy / name).write_bytes((copy / name).read_bytes() + b" ")
        seen.append(source_hash(copy))
    errors.rename(copy / "errors_.py")
    assert len({*seen, source_hash(copy)}) == 4
