"""G from what is not an n-gram model yet: sentences, a list of phrases, or a G with other word numbers."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from senone.errors import SenoneError, counted, some
from senone.fst.files import read_fst
from senone.fst.fst import Fst
from senone.fst.trimming import with_only
from senone.graph.grammar import phrase_tree, word_labels
from senone.io.text import read_lines
from senone.lang.fields import Block
from senone.lang.kneser_ney import estimate_numbered
from senone.lang.lm_text import Text
from senone.lang.lm_words import ModelWords
from senone.lang.ngram import NgramModel
from senone.lang.spoken import closed_up
from senone.lang.symbols import BACKOFF, EPSILON, SENTENCE_END, SENTENCE_START, SymbolTable
from senone.lang.vocabulary import Vocabulary
from senone.runtime.progress import log

_ORDER = 3


def trigram_of(source: Text | Iterable[str], vocabulary: Vocabulary, more_words: Iterable[int] = ()) -> NgramModel:
    """Of the text of a file, or of some sentences. `more_words` are possible even if none has them."""
    unknown, labels = Counter[str](), set(more_words)
    if isinstance(source, Text):
        text, path = source, source.path
    else:
        lines = "".join(f"{closed_up(line)}\n" for line in source)
        text, path = Text.parse([Block.of(lines)], Path("the transcripts")), None
        del lines
    for written, count in text.counts().items():
        tokens = vocabulary.tokens(written)
        unknown.update(dict.fromkeys(vocabulary.unknown_among(tokens), count))
        labels.update(word for token in tokens for word in token.words)
    if len(unknown) == len(text.tokens):
        raise SenoneError("the language model's text has no word that is in the lexicon", path)
    listed = [SENTENCE_START, SENTENCE_END, *(vocabulary.words[label] for label in sorted(labels))]
    words = ModelWords(listed, unknown_word=vocabulary.words[vocabulary.unknown])
    words.is_english, words.has_dotless_i = vocabulary.is_english, vocabulary.has_dotless_i  # a part can't tell
    model = estimate_numbered(text.sentences(words), _ORDER, listed)
    if path and unknown:
        commonest = some(word for word, _ in unknown.most_common())
        how_many = counted(len(unknown), "word is", "words are")
        log.warning("%s: %s not in the lexicon, and can't be recognised: %s", path, how_many, commonest)
    return model


def phrase_grammar(path: Path, vocabulary: Vocabulary) -> Fst:
    """A tree of the file's lines, in which each distinct one is as likely as any other."""
    phrases: dict[tuple[int, ...], None] = {}
    for number, line in read_lines(path):
        tokens = vocabulary.tokens(line)
        if lacking := vocabulary.unknown_among(tokens):
            raise SenoneError(f"the lexicon lacks {some(lacking)}: give one that has them with --lexicon", path, number)
        if tokens:
            phrases[tuple(word for token in tokens for word in token.words)] = None
    if not phrases:
        raise SenoneError("holds no phrases: expected one on each line", path)
    return phrase_tree(phrases)


def read_grammar(path: Path, words: SymbolTable) -> Fst:
    grammar = read_fst(path)
    if not all(np.isin(grammar.arcs[side], [0, *words.symbols]).all() for side in ("ilabel", "olabel")):
        raise SenoneError("has words that words.txt lacks: they are from different folders", path)
    return grammar


def renumbered(grammar: Fst, old: SymbolTable, vocabulary: Vocabulary) -> Fst:
    """The same grammar in the numbers of `vocabulary`, without the words that it lacks."""
    used = np.union1d(grammar.arcs["ilabel"], grammar.arcs["olabel"]).tolist()
    words = [label for label in used if label and old[label] not in (EPSILON, BACKOFF)]
    only_words = NgramModel([SENTENCE_START, SENTENCE_END, *(old[label] for label in words)], [], [])
    found = word_labels(only_words, vocabulary)[2:]
    labels = np.full(max(old.symbols) + 1, -1, np.int32)
    labels[words], labels[0] = np.where(found > 0, found, -1), 0
    if BACKOFF in old.ids:
        labels[old.ids[BACKOFF]] = vocabulary.words.ids[BACKOFF]
    grammar = grammar.with_arcs(ilabel=labels[grammar.arcs["ilabel"]], olabel=labels[grammar.arcs["olabel"]])
    return with_only(grammar, (grammar.arcs["ilabel"] >= 0) & (grammar.arcs["olabel"] >= 0)).sorted_by("ilabel")
