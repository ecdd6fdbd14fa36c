"""The stage that prepares LF-MMI: a tree for the chain topology, the phone LM and the denominator graph."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from senone.errors import SenoneError
from senone.fst.files import write_fst
from senone.gmm.front_end import FrontEnd
from senone.graph.chain import denominator_graph
from senone.graph.lang import Lang
from senone.graph.phone_lm import PhoneLmOptions, phone_lm
from senone.hmm.alignment import PhoneSpans, split_phones
from senone.hmm.clustering import TreeStats
from senone.hmm.topology import Topology
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.io.kaldi import read_object, write_object
from senone.lang.symbols import check_same_phones
from senone.lattice.word_times import WordBoundaries
from senone.options import Options, Words
from senone.runtime.progress import log
from senone.training.alignments import each_alignment, read_transforms
from senone.training.dataset import Item
from senone.training.gmm_options import ContextOptions
from senone.training.gmm_stages import Rung, tree_for
from senone.training.shards import Shard

_SHUFFLED_LENGTH, _PAUSES = 6, 0.3


class TreeShape(Options):
    frame_subsampling_factor: int = Field(1, ge=1)
    context_opts: Annotated[ContextOptions, Words] = ContextOptions()


class ChainTreeOptions(TreeShape):
    num_leaves: int = Field(3500, ge=1)
    frame_subsampling_factor: int = Field(3, ge=1)
    context_opts: Annotated[ContextOptions, Words] = ContextOptions(context_width=2, central_position=1)


def shuffled_sentences(lang: Lang, words: Collection[int], total: int) -> Iterator[np.ndarray]:
    """The phones of sentences in which each of `words` is as likely as any other.

    LF-MMI teaches a network only to beat the paths of its denominator, at their odds. A phone LM of few transcripts
    lacks most of the rivals that a decoding graph will offer, and all but rules out the rest.
    """
    rng, pause = np.random.default_rng(0), lang.phone_list("optional_silence")
    known = WordBoundaries(lang.folder).pronunciations
    choices = [known[word] for word in sorted(words)]
    for draws in rng.random((total // _SHUFFLED_LENGTH, _SHUFFLED_LENGTH, 3)).tolist():
        phones = list(pause)
        for place, (word, variant, gap) in enumerate(draws, 1):
            variants = choices[int(word * len(choices))]
            phones += variants[int(variant * len(variants))]
            if gap < _PAUSES or place == _SHUFFLED_LENGTH:
                phones += pause
        yield np.array(phones)


def build_chain_tree(rung: Rung, source: Path, options: ChainTreeOptions) -> Iterator[tuple[str, np.ndarray]]:
    """Write `tree` and `final.mdl` (transitions only). Returns the alignments for them, made when they are wanted."""
    corpus, old = rung.corpus, read_object(source / "final.mdl", TransitionModel.read)
    check_same_phones(rung.lang.folder, source)
    corpus.load_alignments(each_alignment(source, old))
    corpus.load_frames(FrontEnd.read(source), read_transforms(source))
    step, context = options.frame_subsampling_factor, options.context_opts

    def coarse_spans(shard: Shard) -> Iterator[tuple[Item, slice, PhoneSpans]]:
        for item, span, ids in shard.aligned():
            if coarse := split_phones(ids, old).rescaled(-(-len(ids) // step)):
                yield item, span, coarse

    def of_shard(shard: Shard) -> TreeStats:
        events, rows = [np.empty((0, context.context_width + 1), np.int32)], [np.empty(0, int)]
        for _, span, coarse in coarse_spans(shard):
            is_later = np.ones(coarse.bounds[-1], np.int32)
            is_later[coarse.bounds[:-1]] = 0
            windows = coarse.windows(context.context_width, context.central_position)
            events.append(np.column_stack([windows[coarse.phone_of_frame()], is_later]))
            rows.append(np.minimum(np.arange(span.start, span.stop, step) + step // 2, span.stop - 1))
        return TreeStats.of(np.concatenate(events), shard.frames()[np.concatenate(rows)])

    stats, topology = corpus.workers.reduce(of_shard, corpus.shards), Topology.chain(old.topology.hmms)
    if not len(stats.events):
        raise SenoneError(f"every utterance has more phones than it has frames of {step} shifts")
    tree = tree_for(stats, rung.lang, topology, context.central_position, options.num_leaves)
    transitions = TransitionModel.build(topology, tree)
    write_object(rung.out / "tree", tree.write)
    write_object(rung.out / "final.mdl", transitions.write)
    spans = (found for shard in corpus.shards for found in coarse_spans(shard))
    return ((item.id, _alignment(coarse, tree, transitions)) for item, _, coarse in spans)


def _alignment(spans: PhoneSpans, tree: Tree, model: TransitionModel) -> np.ndarray:
    """Each phone's way out, and then its self-loops."""
    first = model.arcs.first_id[model.states_of(spans.windows(tree.width, tree.centre), tree)[:, 0]]
    forward = first + model.is_loop[first]
    ids = model.arcs.loop_id[forward][spans.phone_of_frame()]
    ids[spans.bounds[:-1]] = forward
    return ids


def write_denominator(
    out: Path, sentences: Iterable[np.ndarray], tree: Tree, transitions: TransitionModel, options: PhoneLmOptions
) -> None:
    """Write `phone_lm.fst` and `den.fst`, from the phones of `sentences`."""
    language_model = phone_lm(sentences, options)
    denominator = denominator_graph(language_model, tree, transitions)
    log.info("  %d pdfs; a denominator graph of %d arcs", tree.num_pdfs, len(denominator.arcs))
    write_fst(out / "phone_lm.fst", language_model)
    write_fst(out / "den.fst", denominator)
