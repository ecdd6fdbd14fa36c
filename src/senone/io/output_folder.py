"""A folder of results that never costs the user a file of their own, or their corrections to one of ours."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from senone.errors import SenoneError, some
from senone.io.files import digest, naming, witnesses
from senone.runtime.progress import log

_LEDGER = ".senone-written"


class OutputFolder:
    """A ledger lists each file that senone wrote, with its hash. Only those, while unchanged, are replaced."""

    def __init__(self, folder: Path, planned: Iterable[Path], overwrite: bool = False):
        if folder.exists() and not folder.is_dir():
            raise SenoneError("is a file, not a folder", folder)
        self.folder, self._ours = folder, set[tuple[str, str]]()
        with suppress(FileNotFoundError):
            for line in (folder / _LEDGER).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a run that was killed may have left half a line
                    self._ours.add(tuple(json.loads(line)))
        foreign = [path for path in planned if path.exists() and self._entry(path) not in self._ours]
        if foreign and not overwrite:
            names = some((path.relative_to(folder) for path in foreign), 3)
            raise SenoneError(
                f"has files that senone did not write, or that were changed since ({names}): "
                "name another folder, or pass --overwrite",
                folder,
            )

    def _entry(self, path: Path, content: Path | None = None) -> tuple[str, str]:
        return path.relative_to(self.folder).as_posix(), digest(content or path) if (content or path).is_file() else ""

    def __enter__(self) -> Self:
        """Files that are written in the folder meanwhile are listed, before they appear: the run may be killed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._ledger = (self.folder / _LEDGER).open("ab", buffering=0)
        witnesses.append(self._list)
        return self

    def __exit__(self, *exception: object) -> None:
        witnesses.remove(self._list)
        self._ledger.close()

    def _list(self, path: Path, content: Path) -> None:
        if path.is_relative_to(self.folder) and (entry := self._entry(path, content)) not in self._ours:
            line = b"\n" + json.dumps(entry).encode()  # a line that a full disk cut short must not spoil the next
            with naming(self.folder / _LEDGER):
                while line := line[self._ledger.write(line) :]:
                    pass

    def discard(self, path: Path) -> None:
        """Remove an earlier run's result that this run has nothing to replace with."""
        if path.is_file() and self._entry(path) in self._ours:
            log.warning("removed %s, which no longer has a result behind it", path)
            path.unlink()
