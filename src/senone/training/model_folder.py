"""Writing a model's folder, with a `senone.json` that is true at every moment."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from senone import __version__
from senone.errors import SenoneError, some
from senone.io.files import copy, digest, make_durable, write_bytes
from senone.io.locks import locked
from senone.recognize.layout import DESCRIPTION, FORMAT, read_description
from senone.training.workspace import contents

WORK = "work"
DECODING = {"min_active": 200, "max_active": 7000, "beam": 15, "lattice_beam": 6}
"""What `conf/model.conf` starts from."""
OR_OVERWRITE = "name another folder, or pass --overwrite"


def check_free(out: Path, overwrite: bool) -> None:
    """Refuse a folder that holds anything but a model as senone left it."""
    if out.exists() and not out.is_dir():
        raise SenoneError("is a file, but a model is a folder", out)
    description = read_description(out)
    if overwrite or not out.exists():
        return
    files = description.get("files", {})
    if changed := [name for name in files if (out / name).is_file() and digest(out / name) not in files[name]]:
        raise SenoneError(f"has been changed since senone wrote it ({some(changed, 3)}): {OR_OVERWRITE}", out)
    present = sorted(path.name for path in out.iterdir() if not path.name.startswith("."))
    if present and not description:
        raise SenoneError(f"holds something other than a senone model ({some(present, 3)}): {OR_OVERWRITE}", out)


@contextmanager
def claimed(out: Path, overwrite: bool) -> Iterator[None]:
    """Make `out` a model's folder, unless it holds something else, and keep other runs out of it meanwhile."""
    with locked(out):
        check_free(out, overwrite)
        if not read_description(out):
            _describe(out, {"complete": False})
        work = out / WORK
        work.mkdir(exist_ok=True)
        yield
        if not any(work.iterdir()):
            work.rmdir()


def _describe(out: Path, description: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, "senone": __version__} | description, indent=2)
    write_bytes(out / DESCRIPTION, f"{text}\n".encode(), durable=True)


def publish(model: Path, out: Path, description: dict[str, Any], kept: tuple[str, ...] = ()) -> None:
    """Copy `model` into a folder that is `claimed`, which is marked as unfinished while its files are replaced.

    Of the files that `model` lacks, only those go that senone put there, and whose names start with none of `kept`.
    """
    old = read_description(out).get("files", {})
    new = {name: [value] for name, value in contents(model).items()}
    files = {name: digests for name, digests in old.items() if name.startswith(kept)} | new
    either = {name: list(dict.fromkeys(old.get(name, []) + files.get(name, []))) for name in old | files}
    _describe(out, {"complete": False} | description | {"files": either})
    for name in old.keys() - files.keys():
        if (out / name).resolve().is_relative_to(out.resolve()):
            (out / name).unlink(missing_ok=True)
    copy(model, out)
    for name in new:
        make_durable(out / name)
    _describe(out, {"complete": True} | description | {"files": files})
