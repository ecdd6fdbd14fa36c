"""Raw English text as a reader may say it: numerals, prices, dates, abbreviations, acronyms and addresses.

This knows no lexicon. `Vocabulary.readings` fits its forms to one, and leaves other languages alone.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from senone.io.text import HYPHEN, LINE_END, split_words
from senone.lang import abbreviations as short
from senone.lang import numerals
from senone.lang.numerals import MONTHS, NUMBER, SCALES, Ways, either, then

Form = tuple[tuple[str, ...], float]

_LONGEST = 120  # a longer token is read in slices, in one way only, so that time grows no faster than length
_NOTE = r"(?:\[[^\[\]]{1,200}+\]|<[^\W\d_][^<>]{0,200}+>)(?!\w)"
_TOKEN = re.compile(rf"(?=\S)(?:{_NOTE})?\S*+(?:(?<=[^\W\d_]{HYPHEN}){LINE_END}(?![A-Z][a-z])(?=[^\W\d_])\S++)*+")
_DIGIT = re.compile("[0-9]")
_BREAK = re.compile(HYPHEN + LINE_END)
_GLUE = re.compile(
    r"(?<=[^-.\u2014\u2015\u2026])(?:[\u2014\u2015\u2026]|--|\.\.\.)[-.\u2014\u2015\u2026]{0,8}(?=\W{0,2}\w)"
)
_STYLE = re.compile(r"</?(?:[biu]|em|strong)>")  # as in subtitles
_MARKER = re.compile(rf"(?!{_STYLE.pattern}.)<.+>|\[.+\]", re.DOTALL)
_AROUND_MARKERS = '.,;:!?"\u201c\u201d\u2014\u2026'
_ODD_APOSTROPHE = re.compile(r"(?<=[A-Za-z])[`\u00b4\u02bc](?=[A-Za-z])")
_SIGNS = re.escape("".join(short.SIGNS) + "".join(short.CURRENCIES))
_CURRENCY = f"[{''.join(short.CURRENCIES)}]"
_LETTER = r"(?:[^\W\d_]|[\u0300-\u036f])"
_CORE = re.compile(rf"(?:(?<![-.])[-.](?=[0-9]|{_CURRENCY}[0-9])|[^\W_]|[{_SIGNS}])(?:.*(?:[^\W_]|[{_SIGNS}]))?")
_PIECE = re.compile(rf"[0-9]+(?:st|nd|rd|th)\b|{NUMBER}|{_LETTER}+(?:'{_LETTER}+)*|[^\s\w]|_|\d")
_ADDRESS = re.compile(r"(?:[a-z]+://|www\.|[\w.+-]+@\w).+|[\w.-]+\.(?:com|org|net|edu|gov|io|co\.uk)(?:/.*)?", re.I)
_PRICE = re.compile(rf"(?:US|[AC])?({_CURRENCY})({NUMBER})([a-zA-Z]*)")
_TIME = re.compile(r"([01]?[0-9]|2[0-4])(?::([0-5][0-9])|\.([0-5][0-9])(?=[ap]))?(?:([ap])\.?m)?")
_MEASURE = re.compile(rf"({NUMBER})-?(\D.*)")
_RANGE = re.compile(r"([^-\u2012\u2013]*[0-9][a-z%]{0,2})[-\u2012\u2013](\W?[0-9].*)")
_TELEPHONE = re.compile(r"\+[0-9][-0-9]{6,}|(?:[0-9]{1,4}[-.)]{1,2}){2,}[0-9]{3,4}|[0-9]{3}-(?![0-9]{2}00)[0-9]{4}")
_SAYABLE = re.compile(r"(?:[^aeiou]?|s?[cpt][hlr]|[bdfg][lr]|s[chklmnptw]|wh)[aeiouy].*")
_MONTH_NAMES = {*MONTHS, *(month[:3] for month in MONTHS), "sept"}


class Written(NamedTuple):
    text: str
    start: int
    end: int
    """Offsets in the string that was given."""
    forms: list[Form]
    """Lower-case words with their probability, the likeliest first. Mere punctuation has none."""


def is_marker(token: str) -> bool:
    """Such as `<unk>` and `[noise]`, whose letters are not said."""
    return bool(_MARKER.fullmatch(token))


def marker_in(token: str) -> str:
    """The marker that `token` is, less the punctuation of its sentence. Empty if it is none."""
    bare = token.strip(_AROUND_MARKERS)
    return bare if is_marker(bare) else ""


def token_spans(text: str) -> Iterator[tuple[int, int]]:
    """Tokens end at white space, and after a long dash or an ellipsis that glues two words together.

    A note such as `[crowd laughing]` is one token, and so is a word that is hyphenated across a line's end.
    """
    for token in _TOKEN.finditer(text):
        start, end = token.span()
        if not (token[0].isalnum() or is_marker(token[0])):
            for glue in _GLUE.finditer(token[0]):
                yield start, token.start() + glue.end()
                start = token.start() + glue.end()
        yield start, end


def on_one_line(token: str, hyphen: str = "") -> str:
    """`hyphen` takes the place of one at a line's end."""
    return token if token.isalnum() else " ".join(_BREAK.sub(hyphen, token).split())


def closed_up(text: str) -> str:
    """With no white space inside a token."""
    if "[" not in text and "<" not in text and "\n" not in text:
        return text
    return " ".join(on_one_line(token).replace(" ", "") for token in _TOKEN.findall(text))


def written_tokens(text: str, mended: Callable[[str], str] = on_one_line) -> list[Written]:
    spans = [(mended(text[start:end]), start, end) for start, end in token_spans(text)]
    tokens = ["", *(_normal(token.replace(" ", "")) for token, _, _ in spans), ""]
    has_case = not text.isupper()
    written = []
    for span, before, token, after in zip(spans, tokens, tokens[1:], tokens[2:], strict=False):
        if marker := marker_in(token):
            ways = {marker.lower(): 1.0}
        elif len(token) > _LONGEST:
            slices = (token[at : at + _LONGEST] for at in range(0, len(token), _LONGEST))
            ways = {" ".join(next(iter(_read(_core(part), False))) for part in slices): 1.0}
        else:
            ways = _in_context(before[-_LONGEST:], token, after[:_LONGEST], has_case)
        forms = [(tuple(words.split()), p) for words, p in ways.items() if words.strip()]
        written.append(Written(*span, forms))
    return written


def with_numerals_as_in(heard: list[str], text: str) -> str:
    """`text` with each numeral written out in the longest of its readings that `heard` holds, if it holds one."""
    if not _DIGIT.search(text) or any(map(_DIGIT.search, heard)):
        return text
    starts: dict[str, list[int]] = {}
    for place, word in enumerate(heard):
        starts.setdefault(word, []).append(place)

    def is_heard(words: tuple[str, ...]) -> bool:
        return any(tuple(heard[place : place + len(words)]) == words for place in starts.get(words[0], ()))

    tokens = written_tokens(text)
    said: list[str] = []
    for before, token in zip(["", *(token.text for token in tokens)], tokens, strict=False):
        forms = token.forms if _DIGIT.search(token.text) or before[-1:].isdigit() else []  # as in `$5 million`, `3 km`
        readings = [words for words, _ in forms if is_heard(words)]
        longest = max(readings, key=len, default=(token.text,))
        said += longest
    return " ".join(said)


def _normal(token: str) -> str:
    """Wide and raised digits become plain ones, and `1½` becomes `1 1/2`. Tags such as `<i>` go."""
    if not (token.isascii() and token.isalnum()) and not is_marker(token):
        token = _ODD_APOSTROPHE.sub("'", _STYLE.sub("", token))
    if token.isascii():
        return token
    apart = re.sub("(?<=[0-9])(?=[¼-¾⅐-⅞])", " ", "".join(split_words(token)).replace("º", "°").replace("™", ""))
    return unicodedata.normalize("NFKC", apart.replace("\u2026", ".")).replace("\u2044", "/")


@lru_cache(1 << 12)
def _core(token: str) -> str:
    """Without the punctuation around it."""
    if token.isalnum():
        return token
    if not (match := _CORE.search(token)):
        return ""
    end = match.end()
    while end < len(token) and unicodedata.category(token[end])[0] == "M":
        end += 1
    return token[match.start() : end]


def _listed(alternatives: str) -> Ways:
    return either(*((words, 0.4**rank) for rank, words in enumerate(alternatives.split("|"))))


def _in_context(before: str, token: str, after: str, has_case: bool) -> Ways:
    core = _core(token)
    # Punctuation between two tokens keeps each from saying what the other is.
    previous = _core(before) if before.rstrip(".").endswith(_core(before)) else ""
    following = _core(after) if token.rstrip(".").endswith(core) else ""
    lower, after_number = core.lower(), previous[-1:].isdigit() and not before.endswith(".")
    if after_number:
        price = _PRICE.fullmatch(previous)
        if price and (lower in SCALES or lower in short.SHORT_SCALES):
            return _scaled(short.SHORT_SCALES.get(lower, lower), price[1])
        if lower in short.UNITS:
            return _unit(lower, previous)
        if lower in ("am", "pm"):
            return either((" ".join(lower), 1), (lower, 0.05))
        if previous.isdigit() and (match := re.fullmatch("([0-9]{1,2})/([0-9]{1,2})", core)):
            return numerals.fraction(int(match[1]), int(match[2]), after_whole=True)
    if core in short.CURRENCIES and following[:1].isdigit():
        return {}
    if previous in short.CURRENCIES and core[:1].isdigit() and following.lower() not in SCALES:
        return _read(previous + core, has_case)
    if any(map(str.isdigit, core)):
        return _numeral_in_context(previous.lower(), core, following.lower(), has_case)

    own, has_stop = _read(core, has_case), f"{core}." in token
    if token.lower() in short.ALWAYS or lower in short.ALWAYS:
        ways = _listed(short.ALWAYS.get(token.lower()) or short.ALWAYS[lower])
        if lower in ("st", "dr") and not following[:1].isupper() and (previous.istitle() or previous[:1].isdigit()):
            ways = dict(zip(reversed(ways), ways.values(), strict=True))
        return either((ways, 1), (own, 0.3 * (has_case and core.isupper())))
    if following[:1].isdigit() and has_stop and lower in short.BEFORE_NUMBER:
        return either((_listed(short.BEFORE_NUMBER[lower]), 1), (own, 0.1))
    is_short = has_stop or (lower in _MONTH_NAMES and following[:1].isdigit())
    if is_short and lower in short.WITH_STOP and core[0].isupper() != (lower in ("v", "cf")):
        return either((_listed(short.WITH_STOP[lower]), 1), (own, 0.3))
    return _roman(previous, core, own, has_case) or own


def _numeral_in_context(previous: str, core: str, following: str, has_case: bool) -> Ways:
    own = _read(core, has_case)
    if (price := _PRICE.fullmatch(core)) and not price[3] and (following in SCALES or following in short.SHORT_SCALES):
        return numerals.amount(price[2])  # its unit is said after the next token
    if (day := re.fullmatch("([0-3]?[0-9])(?:st|nd|rd|th)?", core.lower())) and 0 < int(day[1]) <= 31:
        nth = numerals.ordinal(int(day[1]))
        if previous in _MONTH_NAMES:
            return either((nth, 1), (then("the", nth), 0.3), (own, 0.3))
        if following in _MONTH_NAMES:
            return either((then(either(("the", previous != "the"), ("", 0.6)), nth, "of"), 1), (nth, 0.2), (own, 0.3))
    if re.fullmatch(NUMBER, core) and (following in SCALES or following in short.UNITS):
        return either((numerals.amount(core), 1), (own, 0.2), ("a", 0.3 * (core == "1")))
    if following.replace(".", "") in ("am", "pm") and re.fullmatch(r"[0-9]{1,2}\.[0-5][0-9]", core):
        return _read(core.replace(".", ":"), has_case)
    return own


def _roman(previous: str, core: str, own: Ways, has_case: bool) -> Ways:
    """Nothing unless `core` may be a Roman numeral. Single letters and words such as MIX need a reason to be one."""
    numeral, apostrophe, ending = core.partition("'")
    is_numbered = previous.lower() in short.NUMBERED
    is_plain = len(numeral) > 1 and not numeral.lower().strip("ivx")
    value = numerals.roman_value(numeral.upper() if is_plain else numeral)
    if not value or ending.lower() not in ("", "s"):
        return {}
    after_name = has_case and previous.istitle() and len(previous) > 3 and value < 40
    if not (is_numbered or after_name or is_plain or (len(numeral) > 3 and numeral != "MIDI")):
        return {}
    count = numerals.integer(str(value)) if value > 999 else numerals.cardinal(value)
    nth = numerals.ordinal(value)
    ways = either((count, 1), (then("the", nth), 3 if after_name and not is_numbered else 0.2), (nth, 0.1))
    ways = {words + apostrophe + ending.lower(): p for words, p in ways.items()}
    is_doubtful = len(numeral) == 1 and not (is_numbered and has_case)
    return either((ways, 1), (own, 10 if is_doubtful else 0.4 if numeral == "I" else 0.1))


def _scaled(scale: str, currency: str) -> Ways:
    one, many = short.CURRENCIES[currency][0]
    return then(scale, either((many, 1), (one, 0.15), ("", 0.15)))


def _unit(unit: str, count: str) -> Ways:
    choices: list[tuple[Ways | str, float]] = [(" ".join(unit), 0.1)] if unit.isalpha() else []
    for rank, names in enumerate(short.UNITS[unit].split("|")):
        one, _, many = names.partition(",")
        choices += [(one, 0.4**rank * (1 if count == "1" else 0.15)), (many or f"{one}s", 0.4**rank * (count != "1"))]
    return either(*choices)


def word_forms(word: str, has_case: bool = True) -> Ways:
    """Letters, said as a word or one by one. Capitals say nothing in a text that `has_case` nowhere."""
    lower = word.lower()
    stem, ending = re.fullmatch(r"(.+?)('[sS]|(?<=[A-Z])s)?", word).groups("")  # type: ignore[union-attr]
    if not (stem.isascii() and stem.isalpha() and 1 < len(stem) <= 6):
        return {lower: 1.0}
    spelled = " ".join(stem.lower()) + ("'s" if ending else "")
    if not re.search("[aeiouy]", stem.lower()):
        is_noise = not (has_case and stem.isupper()) and re.fullmatch("h*m+|s+h+|ps+t|[bg]r+|tsk|nth", stem.lower())
        return {lower: 1.0} if is_noise else either((spelled, 1), (lower, 0.2))
    if not (has_case and stem.isupper()):
        return {lower: 1.0}
    is_sayable = _SAYABLE.fullmatch(stem.lower())
    return either((lower, 1), (spelled, 5 if not is_sayable else 1.5 if len(stem) <= 3 else 0.1))


@lru_cache(1 << 12)
def _read(core: str, has_case: bool) -> Ways:
    """A token that has no punctuation around it, by itself."""
    if core.isalpha():
        return word_forms(core, has_case)
    if _ADDRESS.fullmatch(core):
        scheme, rest = core.split("://", 1) if re.match("[a-zA-Z]+://", core) else ("", core)
        start = either(("", 1), (then(word_forms(scheme), "colon slash slash") if scheme else "", 0.7))
        return then(start, *(_address_piece(piece) for piece in re.findall(r"[^\W\d_]+|[0-9]+|.", rest)))
    if re.search("[0-9]", core) and (ways := _numeral(core, has_case) or _measure(core, has_case)):
        return ways
    if core in short.SIGNS:
        return _listed(short.SIGNS[core])
    if not re.search(f"[0-9{_SIGNS}]", core):
        words = re.split(r"[-/_\u2012-\u2015,;:.!?()\[\]\"\u201c\u201d*]+", core)
        return then(*(word_forms(word, has_case) for word in map(_core, words) if word))
    return then(*(_piece(piece, has_case) for piece in _PIECE.findall(re.sub(r"(?<=[^0-9])\.", " ", core))))


def _address_piece(piece: str) -> Ways | str:
    if piece in short.ADDRESS_SIGNS:
        return _listed(short.ADDRESS_SIGNS[piece])
    return _piece(piece.upper() if len(piece) == 2 or piece in ("edu", "www") else piece.lower(), True)


def _piece(piece: str, has_case: bool) -> Ways | str:
    """Of a token that mixes letters, digits and signs."""
    if piece in short.SIGNS:
        return _listed(short.SIGNS[piece])
    if re.search("[0-9]", piece):
        return _numeral(piece, has_case)
    return word_forms(piece, has_case) if piece[0].isalnum() else ""


def _numeral(core: str, has_case: bool) -> Ways:
    """Nothing if `core` is none of the usual patterns of digits."""
    lower = core.lower()
    if re.fullmatch(NUMBER, core):
        return numerals.number(core)
    if core[0] in "-\u2212" and core[1:2] != "-":
        return then(either(("minus", 1), ("negative", 0.4), ("", 0.3)), _read(core[1:], has_case))
    if match := re.fullmatch("([0-9][0-9,]{0,14})(?:st|nd|rd|th)", lower):
        return numerals.ordinal(int(match[1].replace(",", "")))
    if match := re.fullmatch("([0-9]{1,4})'?s", lower):
        seconds = then(numerals.amount(match[1]), "seconds") if len(match[1]) < 4 and "'" not in core else {}
        return either((numerals.plural(numerals.integer(match[1])), 1), (seconds, 0.3 if match[1][-1] == "0" else 2))
    if (match := _TIME.fullmatch(lower)) and (match[2] or match[4]):
        minute, half = match[2] or match[3], f"{match[4]} m" if match[4] else ""
        return then(numerals.time_of_day(int(match[1]), int(minute)) if minute else numerals.amount(match[1]), half)
    if match := re.fullmatch(r"([0-9]{1,4})([-/.])([0-9]{1,2})\2([0-9]{1,4})", core):
        first, second, third = int(match[1]), int(match[3]), int(match[4])
        dates = [(numerals.date(match[1], second, third), 1.0)] if len(match[1]) == 4 else []
        if len(match[4]) == 4 or (len(match[4]) == 2 and match[2] != "."):
            dates += [(numerals.date(match[4], first, second), 1), (numerals.date(match[4], second, first, True), 0.7)]
        joint = either(("point", 1), ("dot", 0.5), ("", 0.3)) if match[2] == "." else ""
        plain = then(numerals.integer(match[1]), joint, numerals.integer(match[3]), joint, numerals.integer(match[4]))
        return either(*dates, (plain, 0.3))
    if re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){2,}", core):
        parts = [numerals.integer(part) for part in core.split(".")]
        return either(*((then(*[x for part in parts for x in (dot, part)][1:]), 1) for dot in ("dot", "point")))
    if _TELEPHONE.fullmatch(core):
        spelled = then("plus" if core[0] == "+" else "", numerals.digits(re.sub("[^0-9]", "", core)))
        return either((spelled, 1), (then(*map(numerals.integer, re.findall("[0-9]+", core))), 0.3))
    if match := re.fullmatch("(?:([0-9]{1,6})[- ])?([0-9]{1,4})/([0-9]{1,4})(?:s|[a-z]{2}s?)?", core):
        parts_of_one = numerals.fraction(int(match[2]), int(match[3]), after_whole=bool(match[1]))
        day = numerals.date("0", int(match[2]), int(match[3])) if not match[1] else {}
        days = either(*((words.rpartition(" ")[0], p) for words, p in day.items()))
        return either((then(numerals.amount(match[1]) if match[1] else "", parts_of_one), 1), (days, 0.1))
    return {}


def _measure(core: str, has_case: bool) -> Ways:
    """Nothing if `core` is not a price, a range, or a number with its unit."""
    if match := _PRICE.fullmatch(core):
        if not (scale := match[3].lower()):
            return numerals.money(match[2], *short.CURRENCIES[match[1]])
        if scale in short.SHORT_SCALES or scale in SCALES:
            return then(numerals.amount(match[2]), _scaled(short.SHORT_SCALES.get(scale, scale), match[1]))
    if match := re.fullmatch(f"({NUMBER})({_CURRENCY})", core):
        return _read(match[2] + re.sub(",(?=[0-9]{2}$)", ".", match[1]), has_case)
    if match := _RANGE.fullmatch(core):
        low, high = match.groups()
        if low[0] in short.CURRENCIES:
            low, high = low[1:], low[0] + high.removeprefix(low[0])
        to = either(("to", 1), ("", 0.35), ("through", 0.1), ("and", 0.1))
        return then(_read(low, has_case), to, _read(high, has_case))
    if (match := _MEASURE.fullmatch(core)) and match[2].lower() in short.UNITS:
        return then(numerals.amount(match[1]), _unit(match[2].lower(), "1" if "-" in core else match[1]))
    if match := re.fullmatch("([0-9]{1,2})['\u2032]([0-9]{1,2})", core):
        return then(numerals.amount(match[1]), _listed("foot|feet|"), numerals.amount(match[2]))
    if match := re.fullmatch(f"({NUMBER})([:x])({NUMBER})", core):
        return then(
            numerals.number(match[1]), _listed("to|" if match[2] == ":" else "by|times|x"), _read(match[3], True)
        )
    if match := re.fullmatch(f"({_CURRENCY}[^/]+)/(.+)", core):
        return then(_read(match[1], has_case), _listed("per|a|an"), _read(match[2], has_case))
    return {}
