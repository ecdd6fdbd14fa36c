"""Symbol tables: `words.txt` and `phones.txt`."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from senone.errors import SenoneError, some
from senone.io.files import read_bytes
from senone.io.text import read_lines, write_lines

EPSILON = "<eps>"
SENTENCE_START, SENTENCE_END = "<s>", "</s>"
BACKOFF = "#0"
POSITIONS = {"_B": "begin", "_E": "end", "_I": "internal", "_S": "singleton"}
"""The marks that end a phone's name, and the place in a word that each stands for."""


def without_position(phone: str) -> str:
    return phone[:-2] if phone[-2:] in POSITIONS else phone


def is_disambiguation(symbol: str) -> bool:
    return symbol.startswith("#") and symbol[1:].isdigit()


def is_reserved(word: str) -> bool:
    return word.lower() in (EPSILON, SENTENCE_START, SENTENCE_END) or is_disambiguation(word)


class SymbolTable:
    """Symbols and their numbers, both ways: `table[number]` and `table.ids[symbol]`."""

    def __init__(self, ids: dict[str, int]):
        self.ids = ids

    @classmethod
    def numbering(cls, symbols: Iterable[str]) -> "SymbolTable":
        return cls({symbol: number for number, symbol in enumerate([EPSILON, *symbols])})

    @classmethod
    def read(cls, path: Path) -> "SymbolTable":
        ids = {}
        for number, line in read_lines(path):
            *symbol, digits = line.rsplit(None, 1)
            if not (symbol and digits.isascii() and digits.isdigit() and len(digits) < 10):
                raise SenoneError(f"expected `symbol number`, found {line[:40]!r}", path, number)
            ids[symbol[0]] = int(digits)
        return cls(ids)

    def write(self, path: Path) -> None:
        write_lines(path, (f"{symbol} {number}" for symbol, number in self.ids.items()))

    @cached_property
    def symbols(self) -> dict[int, str]:
        return {number: symbol for symbol, number in self.ids.items()}

    def __getitem__(self, number: int) -> str:
        try:
            return self.symbols[number]
        except KeyError:
            raise SenoneError(f"symbol {number} is not in the symbol table, which is from another model") from None

    def __len__(self) -> int:
        return len(self.ids)


def check_phones_compatible(first: Path, second: Path) -> None:
    """Two phone tables must agree on all but their disambiguation symbols."""
    one, other = (
        {item for item in SymbolTable.read(path).ids.items() if not is_disambiguation(item[0])}
        for path in (first, second)
    )
    if one != other:
        differing = sorted({symbol for symbol, _ in one ^ other})
        raise SenoneError(f"the phone sets of {first} and {second} differ, in {some(differing)}")


def check_same_phones(first: Path, second: Path) -> None:
    """Of two folders, where both list theirs. Older ones do not."""
    if all(path.exists() for path in (first / "phones.txt", second / "phones.txt")):
        check_phones_compatible(first / "phones.txt", second / "phones.txt")


def check_same_words(first: Path, second: Path, table: SymbolTable | None = None) -> None:
    """Lattices hold words by number, so the second `words.txt` must give the first one's the same numbers.

    `table` has the first one's, if they have been read.
    """
    if first.suffix == ".txt" and read_bytes(first) == read_bytes(second):  # it may be a graph that holds its words
        return
    theirs = SymbolTable.read(second).ids
    for word, number in (table or SymbolTable.read(first)).ids.items():
        if theirs.get(word) != number and not is_disambiguation(word) and word not in (SENTENCE_START, SENTENCE_END):
            raise SenoneError(f"does not number its words as {first} does: {word} differs", second)
