"""Words that join a loaded model's vocabulary: how they are given, pronounced and weighed, and the graph with them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice, product
from pathlib import Path

from senone.errors import SenoneError, some
from senone.fst.files import read_fst
from senone.graph.hclg import decoding_graph, usual_self_loop_scale
from senone.graph.memory import check_memory
from senone.graph.new_words import NO_BACKOFF, Spelling, grammar_with, lexicon_with
from senone.io.text import read_lines, split_words
from senone.lang.lexicon import Pronunciation, without_variant
from senone.lang.phone_matching import in_phones
from senone.lang.symbols import (
    EPSILON,
    SENTENCE_END,
    SENTENCE_START,
    SymbolTable,
    check_same_words,
    is_disambiguation,
    without_position,
)
from senone.lang.vocabulary import Vocabulary
from senone.recognize.decoding_graph import DecodingGraph
from senone.recognize.layout import Layout
from senone.recognize.pronouncer import Pronouncer
from senone.search.graph import SearchGraph
from senone.search.splicing import Junctions

NewWords = Iterable[str] | Mapping[str, str | Sequence[str] | None]
"""Spellings, or spellings with a pronunciation or several, each a string of phones."""

MOST_WORDS, LONGEST_WORD = 50_000, 100

_MOST_PRONUNCIATIONS = 8
_FAVOUR = 1.0  # beside a word of a vocabulary in which all are equally likely
_SHORT_WORD = 5  # each further phone takes 1 off the cost, down to half, as long words are seldom heard by mistake
_COST_OF_ALL = 3.0  # at least, so that a long list does not crowd out the language model


def read_new_words(path: Path) -> dict[str, list[str]]:
    """A word on each line, with its phones or without."""
    words: dict[str, list[str]] = {}
    for number, line in read_lines(path):
        word, *phones = line.split()
        # `Plan B` would otherwise make a word of every sound b.
        if len(phones) == 1 and phones[0].isalpha() and phones[0].istitle() and len(set(word.lower())) > 2:
            message = f"{line!r} looks like two words, not a word and its phones: add each, or write {word}_{phones[0]}"
            raise SenoneError(message, path, number)
        words.setdefault(without_variant(word), []).extend([" ".join(phones)] if phones else [])
    if not words:
        raise SenoneError("holds no words: expected one on each line", path)
    return words


class WordAdder:
    def __init__(self, graph: DecodingGraph, pronouncer: Pronouncer, layout: Layout):
        self._graph, self._words = graph, graph.words
        self._pronouncer, self._layout = pronouncer, layout
        tree = pronouncer.tree
        if not isinstance(graph.graph, SearchGraph):
            message = "words can't be added to a graph in two parts: make one with `senone graph`"
            raise SenoneError(message, graph.folder)
        self._junctions = Junctions(graph.graph, tree, pronouncer.transitions, graph.boundaries.positions)

    def pronounced(self, words: NewWords) -> dict[str, list[Pronunciation]]:
        """By word in lower case. A word that the graph has in another case keeps that one."""
        if isinstance(words, str | bytes) or not isinstance(words, Iterable):
            raise SenoneError(f"words must be a list of strings, not {type(words).__name__}")
        listed = list(islice(words, MOST_WORDS + 1))
        _check_count(len(listed))
        found: dict[str, list[Pronunciation]] = {}
        for given, word in zip(listed, list(map(_checked, listed)), strict=True):
            word = self._words[label] if (label := self._vocabulary.find(word)) else word
            stated = words[given] if isinstance(words, Mapping) else None
            found.setdefault(word.lower(), self._stated(word, stated) if stated else self._guessed(word))
        if lacking := [word for word, entries in found.items() if not entries]:
            raise SenoneError(f"the model can't pronounce {some(lacking)}: give the phones too")
        return found

    def cost(self, count: int) -> float:
        """Of each word, where there are `count` new ones."""
        return max(math.log(len(self._words) + count) - _FAVOUR, math.log(count) + _COST_OF_ALL)

    def graph_with(self, words: Mapping[str, list[Pronunciation]]) -> tuple[DecodingGraph, list[int]]:
        """A copy of the graph with `words`, and their labels."""
        _check_count(len(words))
        graph, pronouncer = self._graph, self._pronouncer
        ids, phones = dict(self._words.ids), pronouncer.phone_set.phones.ids
        free = max(ids.values()) + 3  # a G.carpa may have the next two for the ends of a sentence
        entries = pronouncer.placed(entry for own in words.values() for entry in own)
        for number, own in enumerate(words.values(), free):
            ids.setdefault(own[0].word, number)
        said, cost = list[Spelling](), self.cost(len(words))
        for word, spelled, probability, _ in entries:
            favour = min(max(len(spelled) - _SHORT_WORD, 0), cost / 2)
            said.append(Spelling(ids[word], [phones[phone] for phone in spelled], -math.log(probability) - favour))
        labels = sorted({spelling.label for spelling in said})
        if len(self._junctions.states):
            weighed = [spelling._replace(cost=spelling.cost + cost) for spelling in said]
            searched = self._junctions.spliced(weighed, pronouncer.pause)
        else:
            searched = self._rebuilt(said, labels, cost)
        spellings = {} if graph.boundaries.positions else dict(graph.boundaries.pronunciations)
        for label, own_phones, _ in said:
            spellings[label] = [*spellings.get(label, ()), own_phones]
        return graph.but(searched, SymbolTable(ids), spellings), labels

    def _rebuilt(self, words: list[Spelling], labels: list[int], cost: float) -> SearchGraph:
        layout, pronouncer = self._layout, self._pronouncer
        tree, model = pronouncer.tree, pronouncer.transitions
        try:
            lang, path = pronouncer.lang, layout.grammar
        except SenoneError:
            message = "to add words, this graph must be built again: name the `lang` folder with its G.fst with --lang"
            raise SenoneError(f"{message}. Or else {NO_BACKOFF}", layout.graph) from None
        check_same_words(layout.graph / "words.txt", lang.folder / "words.txt")
        grammar = grammar_with(read_fst(path), labels, cost)
        check_memory(lang, grammar, tree.width, model.topology)
        lexicon = lexicon_with(lang.unambiguous_lexicon(), words, pronouncer.pause)
        graph = decoding_graph(lang, grammar, tree, model, usual_self_loop_scale(model), lexicon=lexicon)
        return SearchGraph.of(graph, model.pdf)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._words, -1)

    @cached_property
    def _phones(self) -> list[str]:
        table, hmms = self._pronouncer.phone_set.phones, self._pronouncer.transitions.topology.hmms
        return list(dict.fromkeys(without_position(table[phone]) for phone in sorted(hmms)))

    def _stated(self, word: str, stated: object) -> list[Pronunciation]:
        ways = [stated] if isinstance(stated, str) else stated
        if not isinstance(ways, Sequence) or not all(isinstance(way, str) and way.split() for way in ways):
            raise SenoneError(f"the pronunciation of {word} must be a string of phones, or a list of such strings")
        entries = [Pronunciation(word, tuple(split_words(way))) for way in ways]
        if len(entries) > _MOST_PRONUNCIATIONS or max(len(entry.phones) for entry in entries) > LONGEST_WORD:
            raise SenoneError(f"{word} may have {_MOST_PRONUNCIATIONS} pronunciations of {LONGEST_WORD} phones at most")
        return in_phones(entries, self._phones, None)

    def _guessed(self, word: str) -> list[Pronunciation]:
        """What is said as several words, as `R2D2` is, has all their phones."""
        lang, ways = self._pronouncer.lang, dict[tuple[str, ...], float]()
        tokens = [token.forms for token in lang.vocabulary.readings(word) if token.forms]
        for forms in islice(product(*tokens), _MOST_PRONUNCIATIONS if tokens else 0):
            parts = [lang.pronunciations_of(part) for spoken, _ in forms for part in spoken]
            for choice in islice(product(*parts), _MOST_PRONUNCIATIONS):
                phones = tuple(phone for own, _ in choice for phone in own)
                ways[phones] = max(ways.get(phones, 0), math.prod(p for _, p in (*forms, *choice)))
        ranked = sorted(ways.items(), key=lambda way: -way[1])[:_MOST_PRONUNCIATIONS]
        return [Pronunciation(word, phones, probability / ranked[0][1]) for phones, probability in ranked]


def _check_count(count: int) -> None:
    if count > MOST_WORDS:
        raise SenoneError(f"at most {MOST_WORDS:,} words can be added: for more, make a graph with `senone graph`")


def _checked(given: object) -> str:
    if not isinstance(given, str):
        raise SenoneError(f"each word must be a string, not {type(given).__name__}")
    if len(given) > LONGEST_WORD:
        raise SenoneError(f"a word has {len(given):,} characters, and the limit is {LONGEST_WORD}")
    if len(parts := split_words(given)) != 1:
        hint = f": add each, or write {'_'.join(parts)}" if parts else ""
        raise SenoneError(f"{given!r} is not one word{hint}")
    if parts[0].lower() in (EPSILON, SENTENCE_START, SENTENCE_END) or is_disambiguation(parts[0]):
        raise SenoneError(f"{parts[0]} is a reserved symbol and can't be a word")
    return parts[0]
