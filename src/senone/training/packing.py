"""A trained chain model made small enough to ship: 16-bit weights, a G2P model for a lexicon, n-grams for a graph."""

import lzma
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

import numpy as np

from senone.errors import SenoneError
from senone.gmm.extractor import Extractor
from senone.gmm.model import parse_gmm_model
from senone.graph import packed
from senone.graph.lang import Lang
from senone.io.compressed import compress_evenly
from senone.io.files import copy, write_bytes
from senone.io.kaldi import Writer, read_object
from senone.lang import g2p, guessed_lexicon
from senone.lang.dictionary import WITH_PAUSES
from senone.lang.g2p_training import train_g2p
from senone.lang.guessed_lexicon import GuessedLexicon
from senone.lang.lexicon import Pronunciation, usual_pauses
from senone.lang.lm_building import Building
from senone.lang.lm_text import Text
from senone.lang.lm_words import ModelWords
from senone.lang.ngram_trie import NgramTrie
from senone.lang.vocabulary import plain_words
from senone.nnet.files import NetworkModel
from senone.nnet.network import Network
from senone.recognize.layout import Layout, read_description
from senone.runtime.progress import log
from senone.runtime.workers import Workers
from senone.training.model_folder import check_free, claimed, publish

_COPIED = ("am/tree", "am/den.fst", "am/global_cmvn.stats", "am/network.xconfig", "conf", "ivector", "align")
_NOT_PACKED = ("L.fst", "L_disambig.fst", WITH_PAUSES, "phones/align_lexicon.txt", "phones/align_lexicon.int")
_G2P_ORDER, _G2P_ROUNDS = 9, 7


class PackOptions(NamedTuple):
    order: int = 4
    max_ngrams: int = 1_200_000
    least_count: int = 3
    """How often the text must have a word that the lexicon lacks, for it to be in the vocabulary."""


def pack(model: Path, lm_text: Path, out: Path, options: PackOptions, overwrite: bool = False) -> None:
    """Write `model` to `out` with a new language model and its words in lower case."""
    layout, description = Layout(model), read_description(model)
    is_chain = description.get("recipe", "").startswith("chain")
    if not (layout.aligner and is_chain and (layout.lang / WITH_PAUSES).exists()):
        raise SenoneError("is not a chain model that senone trained", model)
    check_free(out, overwrite)
    text = Text.read(lm_text)
    with TemporaryDirectory(prefix="senone-") as scratch:
        draft = Path(scratch)
        _pack_acoustics(model, draft)
        lang = _pack_lang(Lang(layout.lang), text, options.least_count, draft / "lang")
        words = packed.lm_words(lang)
        building = Building(ModelWords.none(), words[2:], options.order, options.max_ngrams)
        ngrams, _ = building.build([text], Workers())
        stored = Writer()
        NgramTrie.of(ngrams).write(stored)
        write_bytes(draft / packed.LM, lzma.compress(stored.content()))
        facts = {name: description[name] for name in ("recipe", "options", "hours")}
        with claimed(out, overwrite):
            publish(draft, out, facts | {"unknown_word_trained": False, "packed": options._asdict()})


class _HalfWriter(Writer):
    """Kaldi reads a compressed matrix wherever it expects a plain one."""

    def array(self, values: np.ndarray) -> Self:
        return self.raw(compress_evenly(values)) if values.ndim == 2 and values.size else super().array(values)


def _write_halved(path: Path, *writers: Callable[[Writer], object]) -> None:
    out = _HalfWriter()
    for write in writers:
        write(out)
    write_bytes(path, out.content())


def _pack_acoustics(model: Path, out: Path) -> None:
    for name in (name for name in _COPIED if (model / name).exists()):
        copy(model / name, out / name)
    trained = read_object(model / "am/final.mdl", NetworkModel.read)
    _write_halved(out / "am/final.mdl", NetworkModel(trained.transitions, _used(trained.network), trained.priors).write)
    for name in ("align/final.mdl", "align/final.alimdl"):
        _write_halved(out / name, *(part.write for part in read_object(model / name, parse_gmm_model)))
    if (extractor := model / "ivector/final.ie").exists():
        _write_halved(out / "ivector/final.ie", read_object(extractor, Extractor.read).write)


def _used(network: Network) -> Network:
    """Without what only training needs, such as the cross-entropy branch."""
    needed, waiting = set[str](), ["output"]
    while waiting:
        if (name := waiting.pop()) not in needed:
            needed.add(name)
            options = network.nodes[name].options
            sources = re.findall(r"[^\s(),]+", options.get("input") or options.get("input-node", ""))
            waiting += [source for source in sources if source in network.nodes]
    nodes = {name: node for name, node in network.nodes.items() if name in needed}
    used = {node.options.get("component") for node in nodes.values()}
    return Network(nodes, {name: component for name, component in network.components.items() if name in used})


def _pack_lang(trained: Lang, text: Text, least_count: int, folder: Path) -> Lang:
    counts = Counter[str]()
    for token, count in text.counts().items():
        counts.update(dict.fromkeys(plain_words(token), count))
    entries = [entry._replace(word=entry.word.lower()) for entry in trained.entries()]
    unknown = trained.words[trained.vocabulary.unknown].lower()
    spelled = [entry for entry in entries if entry.word != unknown]
    lexicon = _imitating(spelled, next(entry for entry in entries if entry.word == unknown), counts)

    frequent = (word for word, count in counts.items() if count >= least_count and lexicon.g2p.can_read(word))
    words = sorted({*(entry.word for entry in entries), *frequent})
    packed.write_lang(trained, [entry for word in words for entry in lexicon.entries_of(word)], unknown, folder)
    for name in _NOT_PACKED:
        (folder / name).unlink()
    lexicon.g2p.write(folder / g2p.FILE_NAME)
    lexicon.write(folder / guessed_lexicon.FILE_NAME)
    return Lang(folder)


def _imitating(entries: list[Pronunciation], unknown: Pronunciation, counts: Counter[str]) -> GuessedLexicon:
    """Common words are the irregular ones. So each round repeats the words that the G2P model got wrong, ever more."""
    usual, right = usual_pauses(entries), dict[str, set[g2p.Phones]]()
    for entry in entries:
        right.setdefault(entry.word, set()).add(entry.phones)
    heard = {entry.word for entry in entries if entry.pauses != usual}
    learnt, lessons, results = [entry for entry in entries if entry.word in heard], list(entries), []
    for round_ in range(_G2P_ROUNDS):
        if (model := train_g2p(lessons, _G2P_ORDER)) is None:
            raise SenoneError("the lexicon has no spelled words")
        lexicon = GuessedLexicon.of(model, learnt, usual, unknown)
        wrong = {word for word in right if {guess.phones for guess in lexicon.entries_of(word)} != right[word]}
        share = 100 * sum(counts[word] for word in wrong) / max(counts.total(), 1)
        log.info("the G2P model and the lexicon differ in %d words, which are %.3f%% of the text", len(wrong), share)
        results.append((share, lexicon))
        lessons += [entry for entry in entries if entry.word in wrong] * 2 ** min(round_, 3)
    return min(results, key=lambda result: result[0])[1]
