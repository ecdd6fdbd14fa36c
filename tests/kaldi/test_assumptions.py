"""Older and rarer forms of Kaldi's and Vosk's models."""

import shutil
from dataclasses import replace

import pytest
from support import senone

from senone import load
from senone.corpus.reading import read_corpus
from senone.hmm.topology import HmmState, Topology
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.io.kaldi import read_object, write_object
from senone.nnet.files import NetworkModel

CHAIN, GRAPH = "exp/chain_lstmb_online", "exp/chain_tree/graph"


@pytest.fixture
def words_of(shared):
    audio = [
        (u.audio().samples.astype("i2"), 16000) for u in read_corpus(shared / "corpora/an4/test").utterances[:40:5]
    ]
    return lambda model: [[(w.text, w.start, w.end) for w in model.transcribe(each).words] for each in audio]


def test_a_chain_model_with_the_topology_of_2016_is_known_for_one(sh, words_of, tmp_path):
    folder = shutil.copytree(CHAIN, tmp_path / "model")
    (folder / "frame_subsampling_factor").unlink()
    model, moves = read_object(folder / "final.mdl", NetworkModel.read), ((1, 0.5), (2, 0.5))
    topology = Topology(dict.fromkeys(model.transitions.topology.hmms, (HmmState(0, 0, moves), HmmState(1, 1, moves))))
    transitions = TransitionModel.build(topology, read_object(folder / "tree", Tree.read))
    write_object(folder / "final.mdl", replace(model, transitions=transitions).write)
    assert "<Triples>" in sh(f"nnet3-am-copy --binary=false {folder}/final.mdl - | grep -a '<T.*ples>'")
    senone("steps", "mkgraph", "--self-loop-scale", 1, "data/lang_test", folder, folder / "graph")
    assert words_of(load(folder)) == words_of(load(CHAIN, graph=GRAPH))


def test_the_words_inside_a_graph_serve_as_in_vosk(sh, words_of, tmp_path):
    graph = shutil.copytree(GRAPH, tmp_path / "graph")
    aligned = "fstconvert --fst_type=const --fst_align"
    sh(f"fstsymbols --osymbols={GRAPH}/words.txt {GRAPH}/HCLG.fst | {aligned} > {graph}/HCLG.fst")
    (graph / "words.txt").unlink()
    assert words_of(load(CHAIN, graph=graph)) == words_of(load(CHAIN, graph=GRAPH))
