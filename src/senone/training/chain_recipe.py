"""The chain recipe: from a GMM's alignments to a network that Kaldi and Vosk can load."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from senone.features.cmvn import OnlineCmvn, OnlineCmvnOptions
from senone.features.options import MfccOptions
from senone.fst.files import read_fst
from senone.gmm.ivectors import IvectorModel, paths_in
from senone.graph.chain import Supervision, normalization_graph
from senone.graph.phone_lm import PhoneLmOptions
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.io.files import copy, write_bytes
from senone.io.kaldi import Reader, Writer, read_object, write_object
from senone.io.tables import Table, ark_writer, write_ark
from senone.io.text import write_lines
from senone.nnet.files import NetworkModel
from senone.nnet.forward_backward import initial_probabilities
from senone.nnet.xconfig import Xconfig
from senone.options import write_config
from senone.recognize.online_setup import VOSK_IVECTORS, OnlineSetup
from senone.training.acoustic_copy import write_input
from senone.training.alignment_lattices import read_phone_graphs, write_alignment_lattices
from senone.training.alignments import read_transforms
from senone.training.chain_examples import ChainExamples, Take
from senone.training.chain_options import ChainOptions
from senone.training.chain_tree import ChainTreeOptions, build_chain_tree
from senone.training.dataset import Dataset
from senone.training.features import Perturbation, store_features, stored_features
from senone.training.gmm_options import AlignLatticeOptions
from senone.training.gmm_stages import Rung
from senone.training.ivector_stages import (
    ExtractorOptions,
    PcaOptions,
    UbmOptions,
    train_extractor,
    train_pca,
    train_ubm,
)
from senone.training.network_inputs import extract_ivectors, speaker_runs
from senone.training.run import Run
from senone.training.sizes import lstm_xconfig
from senone.training.workspace import Output

SUBSAMPLING = 3
VERSIONS = tuple(Perturbation(speed, random_volume=True) for speed in (1.0, 0.9, 1.1))

_LATTICES = AlignLatticeOptions()
_PSEUDO_SPEAKER_UTTERANCES = 2
_PHONE_LM_WORDS = 50_000
_EXTRACTOR_FRAMES = 2_000_000


class ChainRecipe:
    def __init__(self, run: Run, gmm: Output, options: ChainOptions, epochs: int | None, width: int | None):
        self.run, self.gmm, self.options = run, gmm, options
        self.epochs, self.width = epochs or run.sizes.epochs, width or run.sizes.width
        self.mfcc = MfccOptions(
            sample_frequency=run.rate,
            use_energy=False,
            num_mel_bins=40,
            num_ceps=40,
            high_freq=-run.rate / 40,
        )
        speakers = sorted(run.speakers.items())
        lacking = max(0, _PHONE_LM_WORDS - sum(len(item.words) for item in run.data.items))
        # Long histories would only learn a small corpus by heart again.
        phone_lm = PhoneLmOptions(ngram_order=3 if lacking else 4)
        tree_options = ChainTreeOptions(num_leaves=run.sizes.chain_leaves, lm_opts=phone_lm, shuffled_words=2 * lacking)
        self.hires = run.stage("hires", self._store_hires, run.audio_key, self.mfcc, VERSIONS)
        self.extractor = run.stage(
            "extractor", self._train_extractor, self.hires, run.sizes.ubm_gaussians, run.sizes.ivector_dim
        )
        self.inputs = run.stage("inputs", self._store_inputs, self.hires, self.extractor, speakers)
        self.tree = run.stage(
            "chain_tree",
            lambda out: build_chain_tree(Rung(run.data, run.lang, out, run.workers), gmm.folder, tree_options),
            *(run.data_key, gmm, tree_options),
        )
        self.lattices = run.stage("lattices", self._align, run.data_key, gmm, _LATTICES)
        settings = self.lattices, options, self.epochs, self.width, [utterance.id for utterance in run.held_out]
        self.network = run.stage("network", self._train_network, self.inputs, self.extractor, self.tree, gmm, *settings)

    def _align(self, out: Path) -> None:
        rung = Rung(self.run.data, self.run.lang, out, self.run.workers)
        model = rung.read_model(self.gmm.folder)
        rung.corpus.load_frames(model.front_end, read_transforms(self.gmm.folder))
        write_alignment_lattices(rung, model, _LATTICES)

    def _store_hires(self, out: Path) -> None:
        store_features(self.run.corpus.utterances, out, self.mfcc, self.run.workers, VERSIONS)

    def _perturbed(self) -> Dataset:
        speakers = {v.name(name): v.name(speaker) for name, speaker in self.run.speakers.items() for v in VERSIONS}
        return stored_features(self.hires.folder, speakers)

    def _train_extractor(self, out: Path) -> None:
        sizes, workers = self.run.sizes, self.run.workers
        data = stored_features(self.hires.folder, {}).first_frames(_EXTRACTOR_FRAMES)
        source = train_pca(data, OnlineCmvnOptions(), PcaOptions(max_utts=1000), workers)
        ubm_options = UbmOptions(num_frames=800 * sizes.ubm_gaussians, num_iters=0)
        ubm = train_ubm(data, source, sizes.ubm_gaussians, ubm_options, workers)
        options = ExtractorOptions(ivector_dim=sizes.ivector_dim, num_iters=6)
        train_extractor(data, source, ubm, out, options, workers).write(out)

    def _ivector_model(self) -> IvectorModel:
        return IvectorModel.read(paths_in(self.extractor.folder), VOSK_IVECTORS)

    def _store_inputs(self, out: Path) -> None:
        """Features after online CMVN, and i-vectors. Short pseudo-speakers teach it to do with little history."""
        data, model = self._perturbed(), self._ivector_model()
        runs = speaker_runs(data, _PSEUDO_SPEAKER_UTTERANCES)
        write_ark(out / "ivectors.ark", extract_ivectors(data, model, runs, self.run.workers), Writer.array)
        with ark_writer(out / "feats.ark", Writer.array) as add:
            for items in runs:
                speaker = None
                for item in items:
                    cmvn = OnlineCmvn(model.input.global_stats, OnlineCmvnOptions(), speaker)
                    add(item.id, cmvn.push(data.features[item.id]))
                    speaker = cmvn.speaker_stats

    def examples(self) -> tuple[ChainExamples, ChainExamples]:
        """For training, and held out. A perturbed utterance's phones are the original's, stretched to its length."""
        tree, options = read_object(self.tree / "tree", Tree.read), self.options
        features, ivectors = (
            Table.from_ark(self.inputs / name, Reader.stored_array) for name in ("feats.ark", "ivectors.ark")
        )
        takes: dict[str, list[Take]] = {}
        tolerances = options.left_tolerance, options.right_tolerance
        for name, phones in read_phone_graphs(self.lattices.folder, self.gmm / "final.mdl"):
            for key in (version.name(name) for version in VERSIONS if version.name(name) in features):
                if supervision := Supervision.of(phones, features.num_rows(key), tree, SUBSAMPLING, *tolerances):
                    takes.setdefault(name, []).append(Take(key, supervision))
        held_out = [takes.pop(utterance.id) for utterance in self.run.held_out if utterance.id in takes]
        denominator = read_fst(self.tree / "den.fst")
        normalization = normalization_graph(denominator, initial_probabilities(denominator))
        examples = ChainExamples(
            list(takes.values()),
            features,
            ivectors,
            VOSK_IVECTORS.ivector_period,
            normalization,
            SUBSAMPLING,
            options,
        )
        return examples, replace(examples, utterances=held_out or examples.utterances[:1])

    def _train_network(self, out: Path) -> None:
        from senone.training.chain_training import train_chain

        transitions = read_object(self.tree / "final.mdl", TransitionModel.read)
        lines = lstm_xconfig(self.mfcc.dim, self.run.sizes.ivector_dim, self.width, transitions.num_pdfs).splitlines()
        config = Xconfig.parse(enumerate(lines, 1), self.options.seed)
        denominator, checkpoint = read_fst(self.tree / "den.fst"), out / "checkpoint.npz"
        objectives = train_chain(
            config, *self.examples(), denominator, checkpoint, self.options, self.epochs, self.run.workers
        )
        write_object(out / "final.mdl", NetworkModel(transitions, config.network, np.empty(0)).write)
        write_lines(out / "network.xconfig", lines)
        write_bytes(out / "objectives.json", json.dumps(objectives, indent=1).encode())

    def assemble(self, model: Path) -> None:
        """Lay out `am`, `ivector` and `conf`, with the configs through which Kaldi finds them."""
        copy(self.network.folder, model / "am")
        for name in ("tree", "den.fst"):
            copy(self.tree / name, model / "am" / name)
        ivectors = self._ivector_model()
        online = write_input(
            OnlineSetup(self.mfcc, (ivectors.input.global_stats, OnlineCmvnOptions()), ivectors), model
        )
        silence = ":".join(map(str, self.run.lang.phone_list("silence")))
        write_config(model / "conf" / "online.conf", online | {"endpoint.silence_phones": silence})
