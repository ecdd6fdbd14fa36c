"""Which phones of a path belong to which of its words. Graphs move word labels about, so the phones must tell."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from senone.errors import SenoneError
from senone.io.text import read_integers, read_lines
from senone.lang.symbols import POSITIONS, SymbolTable, without_position


class WordBoundaries:
    """Read from a `lang` or graph folder: by the phones' positions in words or, without those, by the lexicon."""

    def __init__(self, folder: Path):
        self._lexicon = folder / "phones" / "align_lexicon.int"
        self.names = SymbolTable.read(folder / "phones.txt").symbols if (folder / "phones.txt").exists() else {}
        self.positions = {phone: POSITIONS[name[-2:]] for phone, name in self.names.items() if name[-2:] in POSITIONS}
        for path in (folder / "word_boundary.int", folder / "phones" / "word_boundary.int"):
            for number, line in read_lines(path) if path.exists() else ():
                phone, *position = line.split()
                if not phone.isdecimal() or len(position) != 1:
                    raise SenoneError("expected a phone's number and its position", path, number)
                self.positions[int(phone)] = position[0]

    def name(self, phone: int) -> str:
        """Without the mark of its position. Its number serves where the folder has no `phones.txt`."""
        return without_position(self.names.get(phone, str(phone)))

    def spans(self, phones: Sequence[int], words: Sequence[int]) -> list[range] | None:
        """Each word's indices in `phones`, or None if the folder does not say."""
        if not self.positions:
            return self._by_lexicon(phones, words) if self._lexicon.exists() else None
        spans: list[range] = []
        for index, phone in enumerate(phones):
            position = self.positions.get(phone)
            if position in ("begin", "singleton"):
                spans.append(range(index, index + 1))
            elif position in ("internal", "end") and spans:
                spans[-1] = range(spans[-1].start, index + 1)
        # A path that was cut short can have a word whose phones have not begun.
        return (spans + [range(len(phones), len(phones))] * len(words))[: len(words)]

    @cached_property
    def pronunciations(self) -> dict[int, list[list[int]]]:
        table: dict[int, list[list[int]]] = {}
        for row in read_integers(self._lexicon):
            if len(row) < 2:
                raise SenoneError("expected a word's number twice on each line, and then its phones", self._lexicon)
            table.setdefault(row[0], []).append(row[2:])
        return table

    def _by_lexicon(self, phones: Sequence[int], words: Sequence[int]) -> list[range]:
        """Match pronunciations, with silence (word 0) between them, keeping each way to reach each place."""
        phones = list(phones)
        came_from: dict[tuple[int, int], tuple[int, int]] = {}
        queue = [(0, 0)]  # (words matched, phones matched)
        for count, start in queue:
            for word in (*words[count : count + 1], 0):
                for spelling in self.pronunciations.get(word, ()):
                    place = count + (word != 0), start + len(spelling)
                    if phones[start : place[1]] == spelling and place not in came_from:
                        came_from[place] = count, start
                        queue.append(place)
        place = max(queue, key=sum)
        spans = [range(place[1], len(phones))] * (len(words) - place[0])
        while place != (0, 0):
            before = came_from[place]
            if place[0] > before[0]:
                spans.append(range(before[1], place[1]))
            place = before
        return spans[::-1]
