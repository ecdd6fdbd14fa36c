"""Cached stages. A stage's identity is the hash of its options and of the content of its inputs."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from senone import __version__
from senone.errors import SenoneError
from senone.io.files import digest, write_bytes
from senone.io.locks import SCRATCH, remove_partial_files
from senone.options import Options
from senone.runtime.progress import clock, log

_MANIFEST = ".manifest.json"


@dataclass(frozen=True)
class Output:
    """A finished stage's folder, and a hash of all that is in it."""

    folder: Path
    digest: str

    def __truediv__(self, name: str) -> Path:
        return self.folder / name


def _identity(part: object) -> str:
    if isinstance(part, Output):
        return part.digest
    return part.model_dump_json() if isinstance(part, Options) else repr(part)


def hash_of(parts: Iterable[object]) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(_identity(part).encode() + b"\0")
    return hasher.hexdigest()


@dataclass(frozen=True)
class Workspace:
    folder: Path
    seconds: dict[str, float] = field(default_factory=dict)
    """How long each stage took when it was last run."""

    def stage(self, name: str, run: Callable[[Path], object], *depends_on: object) -> Output:
        """Call `run` with a folder to fill, unless that was done already for the same `depends_on`.

        A run that was cut short finds its own checkpoints there, and nothing else.
        """
        folder, key = self.folder / name, hash_of([__version__, name, *depends_on])
        manifest = _read_manifest(folder)
        if manifest.get("key") == key and "files" in manifest and manifest["files"] == contents(folder):
            shutil.rmtree(folder / SCRATCH, ignore_errors=True)
            log.info("%s: already done", name)
            self.seconds[name] = manifest.get("seconds", 0)
            return Output(folder, hash_of(manifest["files"].items()))
        if manifest != {"key": key} and folder.exists():
            if not (folder / _MANIFEST).exists() and contents(folder):
                raise SenoneError("holds files that senone did not put there: move them away", folder)
            write_bytes(folder / _MANIFEST, b"{}")  # it stays to the last, as the mark that the folder is ours
            for path in folder.iterdir():
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                elif path.name != _MANIFEST:
                    path.unlink()
        write_bytes(folder / _MANIFEST, json.dumps({"key": key}).encode())
        remove_partial_files(folder)
        began = time.monotonic()
        log.info("%s: started", name)
        run(folder)
        files, seconds = contents(folder), time.monotonic() - began
        write_bytes(folder / _MANIFEST, json.dumps({"key": key, "files": files, "seconds": seconds}, indent=1).encode())
        shutil.rmtree(folder / SCRATCH, ignore_errors=True)  # only now are its checkpoints needless
        log.info("%s: done in %s", name, clock(seconds))
        self.seconds[name] = seconds
        return Output(folder, hash_of(files.items()))


def _read_manifest(folder: Path) -> dict:
    try:
        return json.loads((folder / _MANIFEST).read_bytes())
    except (OSError, ValueError):
        return {}


def contents(folder: Path) -> dict[str, str]:
    """The hash of each visible file below `folder`."""
    names = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return {n.as_posix(): digest(folder / n) for n in names if not any(part.startswith(".") for part in n.parts)}
