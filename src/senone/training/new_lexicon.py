"""A `lang` folder for a model that is trained already: its phones are fixed, and a lexicon has to fit them."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from senone.errors import SenoneError
from senone.graph.lang import Lang
from senone.graph.prepare_lang import LangOptions, prepare_lang
from senone.hmm.topology import Topology
from senone.io.files import copy
from senone.io.kaldi import write_object
from senone.io.text import read_integers
from senone.lang.dictionary import SILENCE_NAMES, UNKNOWN, Dictionary, read_sentence_pauses
from senone.lang.lexicon import Pauses, Pronunciation, read_lexicon, usual_pauses
from senone.lang.new_words import Guesser, read_guesses
from senone.lang.phone_matching import in_phones
from senone.lang.symbols import SymbolTable, without_position
from senone.recognize.layout import Layout

_UNKNOWN_NAMES = (UNKNOWN, "[unk]")
_NOISE_NAMES = ("spn", "gbg", "nsn")


class PhoneSet:
    """A model's phones, all of which keep their numbers, whether a lexicon uses them or not."""

    def __init__(self, layout: Layout, topology: Topology):
        if layout.phones is None:
            raise SenoneError("has no phones.txt, so a lexicon can't be matched to its phones", layout.folder)
        self._layout, self._topology, table = layout, topology, SymbolTable.read(layout.phones)
        if not topology.hmms.keys() <= table.symbols.keys():
            raise SenoneError("lacks phones that final.mdl has: it is from another model", layout.phones)
        names = [table[phone] for phone in sorted(topology.hmms)]
        self._phones = phones = list(dict.fromkeys(map(without_position, names)))
        self._positioned = phones != names
        # Where phones have positions in words, only silence also occurs without one.
        self._silences = [p for p in phones if p in table.ids] if self._positioned else _silences(layout, table, phones)
        if not self._silences:
            raise SenoneError("has no phone that is known to be silence", layout.phones)
        pauses = _stated(layout, table, "optional_silence.int") or _named(self._silences, "sil") or self._silences
        self._pause = pauses[0]
        self._old = Lang(layout.folder / "lang") if (layout.folder / "lang").is_dir() else None

    def guesser(self, lexicon: Path | None) -> Guesser:
        """With a new lexicon, or else the model's own. What the old one taught the G2P model is not lost."""
        old = self._old.entries() if self._old else []
        guesses = read_guesses(self._old.folder) if self._old else ()
        if lexicon is None:
            return Guesser(self._dictionary(old, old), self._old.g2p if self._old else None, guesses)
        guessed = {entry.word for entry in guesses}
        dictionary = self._dictionary(in_phones(read_lexicon(lexicon), self._phones, lexicon), old)
        return Guesser.trained_on(dictionary, (entry for entry in old if entry.word not in guessed))

    def _dictionary(self, entries: list[Pronunciation], old: list[Pronunciation]) -> Dictionary:
        silences, pause = self._silences, self._pause
        unknown_names = [*_unknown_word(self._layout.folder), *_UNKNOWN_NAMES]
        unknown = next(iter(_named([entry.word for entry in entries], *unknown_names)), None)
        if unknown is None:
            noises = _named(silences, *_NOISE_NAMES) or [phone for phone in silences if phone != pause] or [pause]
            unknown = unknown_names[0]
            entries = [*entries, Pronunciation(unknown, (noises[0],))]
        dictionary = Dictionary.of(entries, self._phones, silences, pause, unknown)
        if self._old and any(entry.pauses for entry in old):
            return _with_learnt_probabilities(dictionary, old, read_sentence_pauses(self._old.folder))
        return dictionary

    def write_lang(self, guesser: Guesser, folder: Path) -> Lang:
        options = LangOptions(position_dependent_phones=self._positioned)
        lang = prepare_lang(guesser.dictionary, folder, options, self._layout.phones)
        guesser.write(folder)
        if self._old and (self._old.folder / "topo").exists():  # beside a chain network, that of the aligner
            copy(self._old.folder / "topo", folder / "topo")
        else:
            write_object(folder / "topo", self._topology.write, binary=False)
        return lang


def _named(symbols: Collection[str], *names: str) -> list[str]:
    """Those of `symbols` that are among `names`, in any case, and in the order of `names`."""
    return [symbol for name in names for symbol in symbols if symbol.lower() == name.lower()]


def _unknown_word(model: Path) -> list[str]:
    """As the model has written it so far, if that can be told."""
    if (model / "lang").is_dir():
        lang = Lang(model / "lang")
        return [lang.words[lang.vocabulary.unknown]]
    words = model / "graph" / "words.txt"
    return _named(SymbolTable.read(words).ids, *_UNKNOWN_NAMES) if words.exists() else []


def _stated(layout: Layout, table: SymbolTable, name: str) -> list[str]:
    """The phones in a list that the model's `lang` or graph folder has."""
    paths = (layout.folder / place / "phones" / name for place in ("lang", "graph"))
    return next(([table[p] for row in read_integers(path) for p in row] for path in paths if path.exists()), [])


def _silences(layout: Layout, table: SymbolTable, phones: list[str]) -> list[str]:
    setting = layout.settings.get("endpoint.silence_phones")
    for_endpoints = [table[int(number)] for number in re.findall(r"\d+", setting.value if setting else "")]
    return _stated(layout, table, "silence.csl") or for_endpoints or _named(phones, *SILENCE_NAMES)


def _with_learnt_probabilities(dictionary: Dictionary, old: list[Pronunciation], sentence: Pauses) -> Dictionary:
    """Training found how likely each pronunciation is, and pauses around it. Figures in the new lexicon win."""
    learnt, usual = {entry[:2]: entry for entry in old}, usual_pauses(old)
    weighted = {entry.word for entry in dictionary.pronunciations if entry.probability < 1}

    def informed(entry: Pronunciation) -> Pronunciation:
        before = learnt.get(entry[:2], entry)
        probability = entry.probability if entry.word in weighted else before.probability
        return entry._replace(probability=probability, pauses=entry.pauses or before.pauses or usual)

    entries = [informed(entry) for entry in dictionary.pronunciations]
    return replace(dictionary, pronunciations=entries, sentence_pauses=sentence)
