"""Graphs for the search: HCLG for decoding, and one for each transcript for alignment."""

from collections.abc import Sequence

from senone.fst.compose import compose
from senone.fst.fst import Fst, linear_acceptor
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
) -> Fst:
    """HCLG, with the transition costs in its weights, as Kaldi's decoders expect."""
    from senone.fst.algorithms import optimize

    graph = optimize(compose(lang.unambiguous_lexicon(), grammar))
    graph = optimize(expand_phones(graph, tree, model, lang.phone_list("disambig")))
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
