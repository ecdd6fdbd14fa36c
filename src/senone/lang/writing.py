"""What other scripts need before their words can be compared: case, optional marks, and words without spaces."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import pairwise

_CYRILLIC_VOWEL = "[\u0430\u0435\u0451\u0438\u043e\u0443\u044b\u044d\u044e\u044f\u0454\u0456\u0457]"
_STRESS = rf"\+(?={_CYRILLIC_VOWEL})|(?<={_CYRILLIC_VOWEL})[+\u0301]"
_LAYOUT = "[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\u0640]"  # marks of direction, and Arabic's stretching line
_UNSPELLED = re.compile(f"{_STRESS}|{_LAYOUT}", re.IGNORECASE)
# Hebrew's and Arabic's vowel points, and the joiners of Persian and of India's scripts.
_OPTIONAL = re.compile("[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u0652\u0670\u200c\u200d]")
# Thai, Lao, Myanmar, Khmer, kana and Han.
_UNSPACED = "[\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30ff\u3400-\u9fff\U00020000-\U0003134f]"
_HAS_UNSPACED = re.compile(_UNSPACED)
# The punctuation of those scripts, of Tibetan and of Ethiopic, which no space follows.
_STOPS = (
    "\u3001\u3002\u3008-\u3011\u30fb\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
    "\u0f0b-\u0f0e\u104a\u104b\u17d4\u1361-\u1368"
)
_BREAK = re.compile(rf'[{_STOPS}]+(?=[^{_STOPS}])|(?<={_UNSPACED})[\u200b,.;:!?"\u201c\u201d]+(?={_UNSPACED})')
_LONGEST_UNSPACED_WORD = 24


def has_dotless_i(text: str) -> bool:
    """Whether I and İ are the capitals of two letters, as in Turkish. A borrowed name or two do not make it so."""
    return 5 * (text.count("\u0131") + text.count("İ")) > text.count("i") + text.count("I")


def lowered(word: str, dotless_i: bool = False) -> str:
    """Unlike `casefold`, this keeps the spelling: of `straße` and of `λόγος`."""
    return (word.replace("I", "\u0131") if dotless_i else word).lower().replace("i\u0307", "i")  # from İ


def as_spelled(text: str) -> str:
    """Without what is no part of any word's spelling: stress marks on Cyrillic vowels, and marks of layout."""
    return text if text.isascii() else _UNSPELLED.sub("", text)


def without_optional_marks(word: str) -> str:
    """As a lower-case `word` is commonly typed, which includes Russian without the dots of ё."""
    return _OPTIONAL.sub("", as_spelled(word)).replace("ё", "\u0435")


def with_spaces(text: str) -> str:
    """With a space after the punctuation that has none."""
    return text if text.isascii() else _BREAK.sub(r"\g<0> ", text)


def scored_units(word: str) -> list[str]:
    """The word itself or, in a script where it is a matter of taste where words end, each letter with its marks."""
    if word.isascii() or not _HAS_UNSPACED.search(word):
        return [word]
    return [word[start:end] for start, end in pairwise(_places(word))]


def word_ends(token: str, is_word: Callable[[str], object]) -> Iterator[int]:
    """Where the words of `token` end: after such punctuation, and in scripts without spaces where a lexicon says."""
    start = 0
    for end in (*(found.end() for found in _BREAK.finditer(token)), len(token)):
        piece = token[start:end]
        if _HAS_UNSPACED.search(piece) and not is_word(piece):
            yield from (start + cut for cut in _cuts(piece, is_word))
        yield end
        start = end


def _cuts(text: str, is_word: Callable[[str], object]) -> list[int]:
    """Those that leave the fewest letters outside words, and then make the fewest words. Such letters stay together."""
    places, costs, steps = _places(text), [(0, 0)], [(0, True)]
    for last, end in enumerate(places[1:], 1):
        choices = [((costs[-1][0] + end - places[last - 1], costs[-1][1]), last - 1, False)]
        for first in range(max(0, last - _LONGEST_UNSPACED_WORD), last):
            if is_word(text[places[first] : end]):
                choices.append(((costs[first][0], costs[first][1] + 1), first, True))
        cost, first, is_known = min(choices)
        costs.append(cost)
        steps.append((first, is_known))
    cuts, last = [], len(places) - 1
    while first := steps[last][0]:
        if steps[last][1] or steps[first][1]:
            cuts.append(places[first])
        last = first
    return cuts[::-1]


def _places(text: str) -> list[int]:
    """Where it may be cut. A mark stays with its letter, and a numeral or a word in Latin letters stays whole."""
    letters = (at for at in range(1, len(text)) if unicodedata.category(text[at])[0] != "M")
    return [0, *(at for at in letters if _HAS_UNSPACED.search(text, at - 1, at + 1)), len(text)]
