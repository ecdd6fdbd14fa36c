"""Graphs for the search: HCLG for decoding, and one for each transcript for alignment."""

from collections.abc import Sequence

import numpy as np

from senone.errors import SenoneError
from senone.fst.compose import compose
from senone.fst.fst import Fst, linear_acceptor
from senone.fst.sharing import on_grid, share_beginnings, share_ends
from senone.fst.trimming import without_dead_ends, without_detours
from senone.graph.expansion import add_self_loops, expand_phones
from senone.graph.lang import Lang
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree

_MOST_COPIES = 2  # above this, an epsilon arc is cheaper than copies of a state's arcs


def decoding_graph(
    lang: Lang,
    grammar: Fst,
    tree: Tree,
    model: TransitionModel,
    self_loop_scale: float,
    transition_scale: float = 1,
    lexicon: Fst | None = None,
) -> Fst:
    """HCLG, with the transition costs in its weights, as Kaldi's decoders expect. `lexicon` replaces that of `lang`."""
    if not grammar.arcs["ilabel"].all():
        grammar = with_backoffs(grammar, lang.backoff)
    graph = without_dead_ends(compose(on_grid(lexicon or lang.unambiguous_lexicon()), on_grid(grammar)))
    if not graph.arcs["olabel"].any():
        raise SenoneError("the graph would be empty: no sentence of the grammar can be said with the lexicon")
    graph = phone_trees(graph, lang.phone_list("disambig"))
    return with_hmms(graph, tree, model, self_loop_scale, transition_scale)


def usual_self_loop_scale(model: TransitionModel) -> float:
    return 1 if model.topology.is_chain else 0.1


def with_backoffs(grammar: Fst, backoff: int) -> Fst:
    """L lets the back-off symbol through between words, which is where an epsilon belongs too."""
    return grammar.with_arcs(ilabel=np.where(grammar.arcs["ilabel"], grammar.arcs["ilabel"], backoff))


def phone_trees(graph: Fst, markers: Sequence[int]) -> Fst:
    """L∘G as a tree of pronunciations for each state of G, whose branches join again once their words are known."""
    graph = share_beginnings(graph)
    graph.arcs["ilabel"][np.isin(graph.arcs["ilabel"], markers)] = 0
    return share_ends(without_detours(graph))


def with_hmms(
    phones: Fst, tree: Tree, model: TransitionModel, self_loop_scale: float, transition_scale: float = 1
) -> Fst:
    graph = expand_phones(phones, tree, model)
    if tree.centre < tree.width - 1:  # otherwise a state's arcs are of different phones, and have nothing to share
        graph = share_beginnings(graph)
    graph = share_ends(graph)
    graph = add_self_loops(graph, model.arcs.loop_id, _MOST_COPIES)
    graph.arcs["weight"] += model.costs(transition_scale, self_loop_scale)[graph.arcs["ilabel"]]
    return graph


def transcript_phones(lexicon: Fst, words: Sequence[int]) -> Fst:
    """Every way to say `words`, as phones."""
    return compose(lexicon, linear_acceptor(words))


def transcript_graph(lexicon: Fst, words: Sequence[int], tree: Tree, model: TransitionModel) -> Fst:
    """Every way to say `words`, as transition ids without their costs. It is too small to be worth determinising."""
    graph = expand_phones(transcript_phones(lexicon, words), tree, model)
    return add_self_loops(graph, model.arcs.loop_id, _MOST_COPIES)
