"""A packed model has no L, G or HCLG. They are built from its G2P model and n-grams at first need, into the cache."""

from dataclasses import replace
from pathlib import Path

from senone import __version__
from senone.graph.lang import Lang
from senone.io.cache import cached_folder
from senone.io.files import copy, digest
from senone.io.kaldi import read_object
from senone.lang import g2p
from senone.lang.dictionary import Dictionary, read_sentence_pauses
from senone.lang.lexicon import Pronunciation
from senone.lang.ngram_trie import NgramTrie
from senone.lang.symbols import SENTENCE_END, SENTENCE_START, without_position
from senone.runtime.progress import log, progress

LM = "graph/lm.xz"

_WORDS_AT_ONCE = 2000


def _key(kind: str, *paths: Path) -> bytes:
    files = (file for path in paths for file in (sorted(path.rglob("[!.]*")) if path.is_dir() else [path]))
    return " ".join([kind, __version__, *(digest(file) for file in files if file.is_file())]).encode()


def lm_words(lang: Lang) -> list[str]:
    """The language model numbers its words by their order in `words.txt`."""
    return [SENTENCE_START, SENTENCE_END, *lang.listed_words()]


def write_lang(like: Lang, entries: list[Pronunciation], unknown: str, folder: Path) -> None:
    """A whole `lang` folder for `entries`, with the phones and the pauses of another."""
    from senone.graph.prepare_lang import LangOptions, prepare_lang

    silences, speech, (pause,) = (
        list(dict.fromkeys(without_position(like.phones[phone]) for phone in like.phone_list(name)))
        for name in ("silence", "nonsilence", "optional_silence")
    )
    dictionary = Dictionary.of(entries, speech, silences, pause, unknown)
    dictionary = replace(dictionary, sentence_pauses=read_sentence_pauses(like.folder))
    prepare_lang(dictionary, folder, LangOptions(), like.folder / "phones.txt")


def unpacked_lang(lang: Lang) -> Path:
    def build(folder: Path) -> None:
        words, entries = lang.listed_words(), []
        log.info("building the model's lexicon, once")
        with progress("pronouncing", len(words)) as advance:
            for start in range(0, len(words), _WORDS_AT_ONCE):
                entries += [entry for word in words[start : start + _WORDS_AT_ONCE] for entry in lang.entries_of(word)]
                advance(_WORDS_AT_ONCE)
            write_lang(lang, entries, lang.words[lang.vocabulary.unknown], folder)
        copy(lang.folder / g2p.FILE_NAME, folder / g2p.FILE_NAME)

    return cached_folder(_key("lang", lang.folder), build)


def unpacked_graph(model: Path) -> Path:
    def build(folder: Path) -> None:
        from senone.graph.folder import read_hmms, write_graph
        from senone.graph.grammar import grammar_fst
        from senone.graph.hclg import usual_self_loop_scale

        lang = Lang(model / "lang").unpacked
        tree, transitions = read_hmms(model / "am")
        log.info("building the model's graph, once")
        with progress("building the graph", 0):
            words = lm_words(lang)
            ngrams = read_object(model / LM, lambda reader: NgramTrie.read(reader, len(words)).model(words))
            grammar = grammar_fst(ngrams, lang.vocabulary, with_unknown=False)
            del ngrams
            write_graph(folder, lang, grammar, tree, transitions, usual_self_loop_scale(transitions))

    return cached_folder(_key("graph", model / "lang", model / LM, model / "am/tree", model / "am/final.mdl"), build)
