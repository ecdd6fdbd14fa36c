"""G for a list of phrases, with ways out of it for speech that is none of them."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from senone.errors import SenoneError, some
from senone.fst.fst import Edge, Fst, from_edges
from senone.graph.grammar import phrase_tree
from senone.lang.spoken import Form
from senone.lang.symbols import SymbolTable
from senone.lang.vocabulary import Vocabulary, strip_punctuation
from senone.runtime.progress import log

MOST_PHRASES, MOST_CHARACTERS, LONGEST_PHRASE = 5000, 100_000, 1000
MOST_SPOKEN_WORDS = 100_000
"""In all readings together, of which a numeral has several."""
OTHER_TEXT = "[unk]"
OTHER, CONTINUED = 1, 2
"""Labels: of speech outside the list, and of each spoken word of a written one but the first."""
LEAVING_COST = 4.0
"""Of ending, or of going on otherwise, in the middle of a phrase."""

_MOST_FORMS, _REORDERING_COST = 4, 1.0

_Token = tuple[str, tuple[Form, ...]]


class PhraseGrammar(NamedTuple):
    fst: Fst
    """From spoken words to written ones."""
    spoken: SymbolTable
    written: SymbolTable


def check_phrases(phrases: Sequence[str]) -> None:
    if not isinstance(phrases, Sequence) or isinstance(phrases, str):
        raise SenoneError(f"phrases must be a list of strings, not {type(phrases).__name__}")
    if len(phrases) > MOST_PHRASES:
        raise SenoneError(f"there are {len(phrases):,} phrases, and the limit is {MOST_PHRASES:,}")
    if others := [type(phrase).__name__ for phrase in phrases if not isinstance(phrase, str)]:
        raise SenoneError(f"each phrase must be a string, not {others[0]}")
    if (longest := max(map(len, phrases), default=0)) > LONGEST_PHRASE:
        raise SenoneError(f"a phrase has {longest:,} characters, and the limit is {LONGEST_PHRASE:,}")
    if (total := sum(map(len, phrases))) > MOST_CHARACTERS:
        raise SenoneError(f"the phrases have {total:,} characters in all, and the limit is {MOST_CHARACTERS:,}")


def open_grammar(
    phrases: Iterable[str],
    vocabulary: Vocabulary,
    can_say: Callable[[str], object],
    any_order: bool,
    whole: Container[str] = (),
) -> PhraseGrammar:
    """Any number of the phrases, one after another. Tokens whose lower case is in `whole` are not read out in parts.

    A path may leave its phrase at any word, for the end or for any word of the list. Unless that is wanted
    (`any_order`), it puts out `OTHER`. So a near miss is weighed by the words that differ, not by the whole phrase.
    """
    numbers: dict[_Token, int] = {}
    rows = _sayable([_tokens(phrase, vocabulary, whole) for phrase in phrases], can_say, any_order)
    if sum(len(words) for row in rows for _, forms in row for words, _ in forms) > MOST_SPOKEN_WORDS:
        raise SenoneError(f"the readings of the phrases' numerals pass the limit of {MOST_SPOKEN_WORDS:,} spoken words")
    tree = phrase_tree(tuple(numbers.setdefault(token, len(numbers)) for token in row) for row in rows)
    tokens, spoken = list(numbers), {"<eps>": 0}
    written = {"<eps>": 0, OTHER_TEXT: OTHER, "<continued>": CONTINUED}

    edges, outside = list[Edge](), tree.num_states
    free, anywhere = outside + 1, math.log(max(len(tree.arcs), 1))
    for source, (number, _, cost, target) in zip(tree.sources.tolist(), tree.arcs.tolist(), strict=True):
        text, forms = tokens[number]
        label = written.setdefault(text, len(written))
        for words, probability in forms:
            first, *rest = (spoken.setdefault(word, len(spoken)) for word in words)
            states = [*range(free, free + len(rest)), target]
            free += len(rest)
            own = -math.log(probability)
            edges += [(source, first, label, cost + own, states[0]), (outside, first, label, anywhere + own, states[0])]
            edges += [(states[n], word, CONTINUED, 0, states[n + 1]) for n, word in enumerate(rest)]
    leaving = (0, _REORDERING_COST) if any_order else (OTHER, LEAVING_COST)
    for state, final in enumerate(tree.finals.tolist()):
        if final < math.inf:
            edges.append((state, 0, 0, final, 0))
        if not state or tree.offsets[state] < tree.offsets[state + 1]:
            edges.append((state, 0, *leaving, outside))
    return PhraseGrammar(from_edges(0, {0: 0, outside: 0}, edges), SymbolTable(spoken), SymbolTable(written))


def _tokens(phrase: str, vocabulary: Vocabulary, whole: Container[str]) -> list[_Token]:
    """What is not spoken, such as a dash, stays with its neighbour."""
    tokens, start = list[_Token](), None
    for token in vocabulary.readings(phrase):
        if own := [word for word in (token.text.lower(), strip_punctuation(token.text).lower()) if word in whole]:
            token = token._replace(forms=[((own[0],), 1.0)])
        if token.forms or not tokens:
            start = token.start if start is None else start
        else:
            tokens[-1] = f"{tokens[-1][0]} {token.text}", tokens[-1][1]
        if token.forms:
            tokens.append((" ".join(phrase[start : token.end].split()), tuple(token.forms)))
            start = None
    if not tokens and any(map(str.isalnum, phrase)):
        return [(phrase.strip(), ())]
    return tokens


def _sayable(rows: list[list[_Token]], can_say: Callable[[str], object], any_order: bool) -> list[list[_Token]]:
    """With only the forms that can be pronounced. Words that have none are left out of a list in any order."""
    if not any(rows):
        raise SenoneError("the list holds no phrases")
    kept, lacking = [], dict[str, None]()
    for row in rows:
        tokens = []
        for text, forms in row:
            if text.lower() == OTHER_TEXT:
                if len(row) > 1 and not any_order:
                    raise SenoneError(f"{OTHER_TEXT} stands for a whole utterance, so it can't be part of a phrase")
            elif said := [form for form in forms if all(map(can_say, form[0]))][:_MOST_FORMS]:
                tokens.append((text, tuple((words, probability / said[0][1]) for words, probability in said)))
            else:
                lacking[text] = None
        if tokens:
            kept.append(tokens)
    if lacking and not (any_order and kept):
        raise SenoneError(f"the model can't pronounce {some(lacking)}")
    if lacking:
        log.warning("left out of the phrases, as the model can't pronounce them: %s", some(lacking))
    return kept
