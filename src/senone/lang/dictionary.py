"""A lexicon with its phone inventory: what Kaldi keeps in a `dict` folder."""

from dataclasses import dataclass, field
from pathlib import Path

from senone.errors import SenoneError, some
from senone.io.text import read_lines, split_words, write_lines
from senone.lang.lexicon import Pauses, Pronunciation, read_lexicon

UNKNOWN = "<unk>"
SILENCE_NAMES = ("sil", "spn", "nsn")
WITH_PAUSES = "lexiconp_silprob.txt"

_SENTENCE_PAUSES, _PAUSE_NAMES = "silprob.txt", ("<s>", "</s>_s", "</s>_n")


@dataclass(frozen=True)
class Dictionary:
    """Phones in one group, such as the stresses of a vowel, share the root of a decision tree."""

    pronunciations: list[Pronunciation]
    silence_groups: list[list[str]]
    speech_groups: list[list[str]]
    optional_silence: str
    unknown_word: str
    extra_questions: list[list[str]] = field(default_factory=list)
    sentence_pauses: Pauses | None = None
    """After a sentence's start and before its end. With these, each word's own are used too."""

    @classmethod
    def from_lexicon(cls, pronunciations: list[Pronunciation]) -> "Dictionary":
        """Work out the inventory, adding silence and an unknown word where the lexicon has none."""
        phones = sorted({phone for entry in pronunciations for phone in entry.phones})
        silences = [phone for phone in phones if phone.lower() in SILENCE_NAMES]

        def silence(name: str) -> str:
            if name not in map(str.lower, silences):
                silences.append(name)
            return next(phone for phone in silences if phone.lower() == name)

        pause = silence("sil")
        unknown = next((entry.word for entry in pronunciations if entry.word.lower() == UNKNOWN), None)
        if unknown is None:
            pronunciations = [*pronunciations, Pronunciation(UNKNOWN, (silence("spn"),))]
        return cls.of(pronunciations, phones, silences, pause, unknown or UNKNOWN)

    @classmethod
    def of(
        cls, pronunciations: list[Pronunciation], phones: list[str], silences: list[str], pause: str, unknown: str
    ) -> "Dictionary":
        """Group the `phones` that are not `silences` by their stress digits."""
        by_base: dict[str, list[str]] = {}
        by_stress: dict[str, list[str]] = {}
        for phone in phones:
            if phone not in silences:
                stressed = phone[-1].isdigit() and phone[:-1].isalpha()
                by_base.setdefault(phone[:-1] if stressed else phone, []).append(phone)
                by_stress.setdefault(phone[-1] if stressed else "", []).append(phone)
        if not by_base:
            raise SenoneError("the lexicon has no phones but silence")
        silences = sorted(silences, key=lambda phone: phone != pause)
        groups = [[phone] for phone in silences]
        questions = [silences, *by_stress.values()]
        return cls(pronunciations, groups, list(by_base.values()), pause, unknown, questions)

    @classmethod
    def read(cls, folder: Path, unknown_word: str) -> "Dictionary":
        def rows(name: str) -> list[list[str]]:
            return [split_words(line) for _, line in read_lines(folder / name)]

        names = WITH_PAUSES, "lexiconp.txt"
        lexicon = next((folder / name for name in names if (folder / name).exists()), folder / "lexicon.txt")
        sentence_pauses = read_sentence_pauses(folder) if lexicon.name == WITH_PAUSES else None
        pronunciations = read_lexicon(lexicon)
        silences, speech = rows("silence_phones.txt"), rows("nonsilence_phones.txt")
        questions = rows("extra_questions.txt") if (folder / "extra_questions.txt").exists() else []
        pause = [phone for row in rows("optional_silence.txt") for phone in row]

        listed = [phone for group in silences + speech for phone in group]
        used = {phone for phones in [*(entry.phones for entry in pronunciations), *questions] for phone in phones}
        if twice := sorted({phone for phone in listed if listed.count(phone) > 1}):
            raise SenoneError(f"these phones are listed twice: {some(twice)}", folder)
        if unlisted := sorted(used - set(listed)):
            raise SenoneError(f"these phones are in neither list of phones: {some(unlisted)}", folder)
        if len(pause) != 1 or not any(pause[0] in group for group in silences):
            raise SenoneError("must name one of the silence phones", folder / "optional_silence.txt")
        if not any(entry.word == unknown_word for entry in pronunciations):
            raise SenoneError(f"lacks the unknown word {unknown_word}", lexicon)
        return cls(pronunciations, silences, speech, pause[0], unknown_word, questions, sentence_pauses)

    def write_probabilities(self, folder: Path) -> None:
        """The files in which a `dict` folder has its silence probabilities, or none if there are none."""
        if not self.sentence_pauses:
            for name in (WITH_PAUSES, _SENTENCE_PAUSES):
                (folder / name).unlink(missing_ok=True)
            return

        def line(entry: Pronunciation) -> str:
            figures = (entry.probability, *entry.pauses) if entry.pauses else (entry.probability,)
            return " ".join([entry.word, *(f"{figure:#.6g}" for figure in figures), *entry.phones])

        write_lines(folder / WITH_PAUSES, map(line, self.pronunciations))
        write_lines(folder / _SENTENCE_PAUSES, map("{} {:.6g}".format, _PAUSE_NAMES, self.sentence_pauses))


def read_sentence_pauses(folder: Path) -> Pauses:
    path = folder / _SENTENCE_PAUSES
    try:
        stated = {name: float(value) for name, value in (split_words(line) for _, line in read_lines(path))}
        return Pauses(*(stated[name] for name in _PAUSE_NAMES))
    except (ValueError, KeyError):
        raise SenoneError("expected a number after each of <s>, </s>_s and </s>_n", path) from None
