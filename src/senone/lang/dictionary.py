"""A lexicon with its phone inventory: what Kaldi keeps in a `dict` folder."""

from dataclasses import dataclass, field
from pathlib import Path

from senone.errors import SenoneError, some
from senone.io.text import read_lines, split_words
from senone.lang.lexicon import Pauses, Pronunciation, read_lexicon

UNKNOWN = "<unk>"

_SILENCE_NAMES = ("sil", "spn", "nsn")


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
        silences = [phone for phone in phones if phone.lower() in _SILENCE_NAMES]

        def silence(name: str) -> str:
            if name not in map(str.lower, silences):
                silences.append(name)
            return next(phone for phone in silences if phone.lower() == name)

        pause = silence("sil")
        unknown = next((entry.word for entry in pronunciations if entry.word.lower() == UNKNOWN), None)
        if unknown is None:
            pronunciations = [*pronunciations, Pronunciation(UNKNOWN, (silence("spn"),))]

        by_base: dict[str, list[str]] = {}
        by_stress: dict[str, list[str]] = {}
        for phone in phones:
            if phone not in silences:
                stressed = phone[-1].isdigit() and phone[:-1].isalpha()
                by_base.setdefault(phone[:-1] if stressed else phone, []).append(phone)
                by_stress.setdefault(phone[-1] if stressed else "", []).append(phone)
        if not by_base:
            raise SenoneError("the lexicon has no phones but silence")
        silences.sort(key=lambda phone: phone != pause)
        groups = [[phone] for phone in silences]
        questions = [silences, *by_stress.values()]
        return cls(pronunciations, groups, list(by_base.values()), pause, unknown or UNKNOWN, questions)

    @classmethod
    def read(cls, folder: Path, unknown_word: str) -> "Dictionary":
        def rows(name: str) -> list[list[str]]:
            return [split_words(line) for _, line in read_lines(folder / name)]

        names = "lexiconp_silprob.txt", "lexiconp.txt"
        lexicon = next((folder / name for name in names if (folder / name).exists()), folder / "lexicon.txt")
        sentence_pauses = None
        if lexicon.name == names[0]:
            try:
                stated = dict(map(tuple, rows("silprob.txt")))  # type: ignore[arg-type, var-annotated]
                sentence_pauses = Pauses(*(float(stated[name]) for name in ("<s>", "</s>_s", "</s>_n")))
            except (ValueError, KeyError):
                raise SenoneError(
                    "expected a number after each of <s>, </s>_s and </s>_n", folder / "silprob.txt"
                ) from None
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
