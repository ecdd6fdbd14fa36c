"""Pronunciations from elsewhere, in the phones of a model that is trained already."""

import re
from pathlib import Path

from senone.errors import SenoneError, counted, some
from senone.lang.lexicon import Pronunciation
from senone.runtime.progress import log

_IPA_STRESS, _DIGIT_STRESS = re.compile("[\u02c8\u02cc]"), re.compile(r"(?<=\D)\d$")


def in_phones(entries: list[Pronunciation], known: list[str], path: Path | None) -> list[Pronunciation]:
    """`entries` respelled in the `known` phones, where they differ from those only by case or by stress."""
    used = {phone for entry in entries for phone in entry.phones}
    # In an alphabet such as SAMPA, a capital is another sound.
    case_matters = any(len({phone.lower() for phone in phones}) < len(phones) for phones in (used, known))

    def key(phone: str) -> str:
        return phone if case_matters else phone.lower()

    def spellings(phone: str) -> list[str]:
        """Ever plainer."""
        unmarked = _IPA_STRESS.sub("", key(phone))
        return [key(phone), unmarked, _DIGIT_STRESS.sub("", unmarked)]

    exact = {key(phone): phone for phone in known}
    matches = {}
    lacking: dict[str, list[str]] = {}
    for phone in sorted(used - set(known)):
        forms = spellings(phone)
        rivals = [rival for rival in known if spellings(rival)[-1] == forms[-1]]
        if found := [exact[form] for form in forms if form in exact]:
            matches[phone] = found[0]
        elif rivals and forms[-1] != forms[0]:  # a stress that the model never met
            matches[phone] = min(rivals, key=lambda rival: (not rival.endswith("1"), rival))
        else:
            lacking[phone] = rivals
    if lacking:
        raise SenoneError(_explain(lacking, entries, known), path)
    if matches:
        pairs = some(f"{phone} as {match}" for phone, match in matches.items())
        log.warning("read %s as the model's, in spite of case or stress: %s", counted(len(matches), "phone"), pairs)

    respelled: dict[tuple[str, tuple[str, ...]], Pronunciation] = {}
    for entry in entries:
        phones = tuple(matches.get(phone, phone) for phone in entry.phones)
        respelled.setdefault((entry.word, phones), entry._replace(phones=phones))
    return list(respelled.values())


def _explain(lacking: dict[str, list[str]], entries: list[Pronunciation], known: list[str]) -> str:
    """`lacking` has, for each phone, the model's phones that are the same sound with a stress."""
    examples = (
        f"{phone} (in {some(dict.fromkeys(entry.word for entry in entries if phone in entry.phones), 2)})"
        for phone in lacking
    )
    message = f"the model lacks these phones: {some(examples, 12)}. "
    if stressed := next(((phone, rivals) for phone, rivals in lacking.items() if rivals), None):
        message += f"It marks stress, which can't be guessed: for {stressed[0]} it has {some(sorted(stressed[1]))}. "
    return message + f"Respell those words or leave them out. Its phones are {some(known, 100)}"
