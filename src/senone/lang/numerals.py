"""The ways in which English speakers read numbers, with rough probabilities for the audio to overrule."""

import re

Ways = dict[str, float]
"""Words parted by spaces, and their probability."""

MOST_WAYS = 8
NUMBER = r"(?:(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)"
SCALES = ("thousand", "million", "billion", "trillion")
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905

_SMALL = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
_TENS = ("", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_ORDINALS = {"one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth", "nine": "ninth"}
_MOST_DIGITS = 3 * len(SCALES) + 3
_PARTS = {2: ("half", "halves"), 4: ("quarter", "quarters")}
_PAST_AND_TO = {5: "five", 10: "ten", 15: "quarter", 20: "twenty", 25: "twenty five"}
_ROMAN = re.compile(r"M{0,3}(CM|CD|D?C{0,3})(XC|XL|L?X{0,3})(IX|IV|V?I{0,3})")
_ROMAN_VALUES = dict(zip("IVXLCDM", (1, 5, 10, 50, 100, 500, 1000), strict=True))


def either(*choices: tuple[Ways | str, float]) -> Ways:
    """The likeliest ways of all `choices`, each of which has a weight."""
    mixed: Ways = {}
    for ways, weight in choices:
        for words, probability in ({ways: 1.0} if isinstance(ways, str) else ways).items():
            mixed[words] = mixed.get(words, 0) + weight * probability
    best = sorted(filter(mixed.get, mixed), key=mixed.__getitem__, reverse=True)[:MOST_WAYS]
    total = sum(map(mixed.__getitem__, best))
    return {words: mixed[words] / total for words in best}


def then(*parts: Ways | str) -> Ways:
    """The likeliest ways to say `parts` one after another."""
    ways = {"": 1.0}
    for part in parts:
        ends = {part: 1.0} if isinstance(part, str) else part
        ways = either(*((f"{start} {end}".strip(), p * q) for start, p in ways.items() for end, q in ends.items()))
    return ways


def _words(number: int, joint: str = " ") -> str:
    """`joint` comes before the tens and units that follow something larger."""
    if number < 20:
        return _SMALL[number]
    if number < 100:
        return _TENS[number // 10] + (f" {_SMALL[number % 10]}" if number % 10 else "")
    power = (len(str(number)) - 1) // 3
    count, rest = divmod(number, 1000**power if power else 100)
    name = SCALES[power - 1] if power else "hundred"
    return f"{_words(count, joint)} {name}" + ((joint if rest < 100 else " ") + _words(rest, joint) if rest else "")


def _as_ordinal(words: str) -> str:
    start, space, last = words.rpartition(" ")
    return start + space + _ORDINALS.get(last, re.sub("ve$", "f", re.sub("y$", "ie", last)) + "th")


_COMMON = [*_SMALL, *_TENS[2:], "hundred", "thousand"]
NUMBER_WORDS = (*_COMMON, *map(_as_ordinal, _SMALL[1:]))


def cardinal(number: int) -> Ways:
    plain = either((_words(number), 0.55), (_words(number, " and "), 0.45))
    with_a = {"a" + words[3:]: p * (2 if " and " in words else 1) for words, p in plain.items() if words[:4] == "one "}
    hundreds: Ways = {}
    if 1000 < number < 10_000 and number // 100 % 10:
        rest = either(("", 0.5), ("and", 0.5)) if number % 100 else ""
        hundreds = then(_words(number // 100), "hundred", rest, _words(number % 100) if rest else "")
    return either((plain, 1), (with_a, 0.4), (hundreds, 0.3 if number % 100 else 1.2))


def ordinal(number: int) -> Ways:
    ways = {_as_ordinal(words): p for words, p in cardinal(number).items()}
    return either(*((words.removeprefix("a "), p) for words, p in ways.items()))


def digits(text: str) -> Ways:
    words = " ".join(_SMALL[int(digit)] for digit in text)
    return either((words, 0.5), (words.replace("zero", "oh"), 0.5))


def _in_pairs(number: int) -> str:
    """As years and addresses are read."""
    high, low = divmod(number, 100)
    return f"{_words(high)} " + ("hundred" if not low else f"oh {_words(low)}" if low < 10 else _words(low))


def integer(text: str) -> Ways:
    """Digits with no commas, which may be a count, a year or a code."""
    if len(text) > _MOST_DIGITS:
        return digits(text)
    number = int(text)
    if len(text) == 1:
        return {_SMALL[number]: 1.0} if number else either(("zero", 0.75), ("oh", 0.2), ("nought", 0.05))
    if text[0] == "0":
        return either((digits(text), 0.8), (cardinal(number), 0.2))
    is_round = number % 1000 == 0
    if len(text) > 4:
        return either((cardinal(number), 5 if is_round else 0.6 if len(text) < 7 else 0.2), (digits(text), 0.5))
    if len(text) == 2 or is_round:
        return either((cardinal(number), 1), (digits(text), 0.03))
    is_year = 1010 <= number < 2000 or 2010 <= number < 2100
    return either((cardinal(number), 1), (_in_pairs(number), 4 if is_year else 0.2), (digits(text), 0.2))


def amount(text: str) -> Ways:
    """What `NUMBER` matches, where it is known to be a quantity."""
    whole, _, decimals = text.replace(",", "").partition(".")
    if len(whole) > _MOST_DIGITS:
        start = digits(whole)
    elif decimals and not int(whole or 0):
        start = either(("zero", 0.5 if whole else 0.1), ("", 0.4), ("nought", 0.05), ("oh", 0.05))
    else:
        start = cardinal(int(whole))
    if not decimals:
        return start
    as_number: Ways | str = _words(int(decimals)) if len(decimals) == 2 and decimals[0] != "0" else {}
    half = then(start, "and a half") if decimals == "5" and whole.strip("0") else {}
    return either((then(start, "point", either((digits(decimals), 0.85), (as_number, 0.15))), 1), (half, 0.1))


def number(text: str) -> Ways:
    """What `NUMBER` matches, with nothing to say what it is."""
    return integer(text) if text.isdigit() else amount(text)


def plural(ways: Ways) -> Ways:
    """As in `the 1990s`."""
    return {re.sub("y$", "ie", re.sub("x$", "xe", words)) + "s": p for words, p in ways.items()}


def fraction(above: int, below: int, after_whole: bool = False) -> Ways:
    over = then(cardinal(above), either(("over", 0.4), ("", 0.3), ("out of", 0.2), ("slash", 0.1)), cardinal(below))
    if not 0 < above < below:
        return over
    name = ordinal(below) if above == 1 else plural(ordinal(below))
    name = {words.removeprefix("one "): p for words, p in name.items()}
    if below in _PARTS:
        name = either((_PARTS[below][above > 1], 1), (name, 0.3 * (below == 4)))
    count = either(("a", 2 if after_whole else 0.7), ("one", 1), ("", 0.5 * (below == 2))) if above == 1 else None
    parts = either(*((re.sub("^a e", "an e", w), p) for w, p in then(count or cardinal(above), name).items()))
    return either((then("and", parts), 4 * after_whole), (parts, 1), (over, 0.15 if below <= 10 else 1))


def money(text: str, unit: tuple[str, str], cent: tuple[str, str]) -> Ways:
    """`unit` and `cent` are each a singular and a plural."""
    whole, _, decimals = text.partition(".")
    if len(decimals) not in (0, 2):
        return then(amount(text), unit[1])
    count, cents = amount(whole or "0"), int(decimals or 0)
    units = then(either((count, 1), ("a", 0.7 * (whole == "1"))), either((unit[whole != "1"], 1), (unit[0], 0.08)))
    if not cents:
        return either((units, 1), (count, 0.1))
    small = f"{_words(cents)} {cent[cents != 1]}"
    short = ("oh " if cents < 10 else "") + _words(cents)
    if not whole.strip("0"):
        return either((small, 1), (then(amount(text), unit[1]), 0.1))
    rest = either((f"and {small}", 0.55), (short, 0.3), (small, 0.15))
    return either((then(units, rest), 1), (then(count, short), 0.45), (then(amount(text), unit[1]), 0.05))


def time_of_day(hour: int, minute: int) -> Ways:
    on_dial, following = _words((hour - 1) % 12 + 1), _words(hour % 12 + 1)
    hours = either((_words(hour), 1), (on_dial, 0.5))
    if not minute:
        noon: Ways | str = {0: "midnight", 12: "noon"}.get(hour % 24, {})
        military = then(_words(hour), "hundred")
        return either((f"{on_dial} o'clock", 1), (hours, 1.1), (military, 1.2 if hour > 12 else 0.05), (noon, 0.2))
    relative: Ways | str = f"half past {on_dial}" if minute == 30 else {}
    if name := _PAST_AND_TO.get(min(minute, 60 - minute)):
        side = f"past {on_dial}" if minute < 30 else f"to {following}"
        relative = then(either(("", 1), ("a", name == "quarter")), name, side)
    return either((then(hours, ("oh " if minute < 10 else "") + _words(minute)), 1), (relative, 0.25))


def date(year: str, month: int, day: int, day_first: bool = False) -> Ways:
    """Nothing if there is no such day."""
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return {}
    name, nth = MONTHS[month - 1], _as_ordinal(_words(day))
    after = either((f"{name} {nth}", 1), (f"{name} the {nth}", 0.25))
    before = either((f"the {nth} of {name}", 1), (f"{nth} of {name}", 0.3))
    return then(either((after, 1), (before, 2 if day_first else 0.3)), integer(year))


def roman_value(text: str) -> int:
    """0 if `text` is no Roman numeral."""
    if not _ROMAN.fullmatch(text):
        return 0
    values = [_ROMAN_VALUES[letter] for letter in text]
    return sum(-value if value < after else value for value, after in zip(values, [*values[1:], 0], strict=False))
