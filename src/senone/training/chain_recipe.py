"""The chain recipe: from a GMM's alignments to a network that Kaldi and Vosk can load."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from senone.features.cmvn import OnlineCmvnOptions
from senone.features.options import FeatureOptions, MfccOptions
from senone.fst.files import read_fst
from senone.gmm.ivectors import IvectorModel, paths_in
from senone.graph.chain import Supervision
from senone.graph.folder import read_hmms
from senone.graph.phone_lm import PhoneLmOptions
from senone.hmm.alignment import PhoneSpans
from senone.hmm.phone_graph import PhoneGraph
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.io.files import copy
from senone.io.kaldi import read_matrix, write_array
from senone.io.tables import archived
from senone.io.text import write_lines
from senone.lattice.lattice import Lattice
from senone.nnet.files import NetworkModel
from senone.options import write_config
from senone.recognize.online_setup import VOSK_IVECTORS, OnlineSetup
from senone.runtime.workers import Item
from senone.training.acoustic_copy import write_input
from senone.training.alignment_lattices import lattice_maker, phone_graph
from senone.training.alignments import read_transforms
from senone.training.chain_examples import SUPERVISION, ChainExamples, Take, stored_supervision
from senone.training.chain_options import TrainerOptions
from senone.training.chain_tree import ChainTreeOptions, build_chain_tree, shuffled_sentences, write_denominator
from senone.training.checkpoints import write_in_parts
from senone.training.dataset import read_lengths, read_skipped, write_skipped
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
from senone.training.network_inputs import store_inputs, stored_inputs
from senone.training.networks import Blueprint
from senone.training.run import Run
from senone.training.shards import Shard
from senone.training.workspace import Output

PhonesOf = Callable[[Item], Iterable[tuple[str, PhoneGraph]]]

SUBSAMPLING = 3
THREE_SPEEDS = tuple(Perturbation(speed, random_volume=True) for speed in (1.0, 0.9, 1.1))
NETWORK_FILES = ("final.mdl", "objectives.json")

_NOISE = Perturbation(1.0, True, setting="noise")
_MORE_VERSIONS = (
    Perturbation(0.95, True, 1.15, "degraded"),
    Perturbation(1.05, True, 0.9, "degraded"),
    Perturbation(0.85, True, 1.2),
    Perturbation(1.16, True, 0.85),
    Perturbation(0.97, True, 0.9),
    Perturbation(1.03, True, 1.1),
)
_ENOUGH_HOURS = 150  # in all versions together
_LATTICES = AlignLatticeOptions()
_PHONE_LM_WORDS = 50_000
_EXTRACTOR_FRAMES = 2_000_000


def varied_versions(hours: float, passes: float) -> tuple[Perturbation, ...]:
    """More for less speech, but no more than training has passes to use."""
    count = min(int(passes), max(4, int(_ENOUGH_HOURS / hours)))
    return *THREE_SPEEDS, *_MORE_VERSIONS[: max(0, count - len(THREE_SPEEDS))], _NOISE


class ChainStages:
    """Those that training from scratch shares with fine-tuning."""

    def __init__(self, run: Run, features: FeatureOptions, versions: tuple[Perturbation, ...]):
        self.run, self.versions = run, versions

        def store(out: Path) -> None:
            store_features(run.corpus.utterances, out, features, run.workers, versions, compressed=True)

        self.hires = run.stage("hires", store, run.audio_key, features, versions)

    def inputs(self, setup: OnlineSetup, *depends_on: object) -> Output:
        run = self.run
        speakers = {v.name(name): v.name(speaker) for name, speaker in run.speakers.items() for v in self.versions}

        def store(out: Path) -> None:
            store_inputs(stored_features(self.hires.folder, speakers), setup, out, run.workers)

        return run.stage("inputs", store, self.hires, sorted(run.speakers.items()), *depends_on)

    @cached_property
    def _lengths(self) -> dict[str, int]:
        return read_lengths(self.hires / "utt2num_frames")

    def _noises(self) -> list[str]:
        return [key for item in self.run.data.items if (key := _NOISE.name(item.id)) in self._lengths]

    def store_targets(
        self, out: Path, phones_of: PhonesOf[Item], tasks: Sequence[Item], tree: Tree, transitions: TransitionModel
    ) -> None:
        """Numerators and the denominator. `phones_of` aligns the utterances of a task."""
        run, noises = self.run, self._noises()
        (pause,) = run.lang.phone_list("optional_silence")
        bounds = np.array([0, 1])
        silence = PhoneGraph(PhoneSpans(np.array([pause]), bounds), np.array([[0, 1, pause, *bounds]], np.int32))

        def numerators(task: Item | None) -> tuple[bytes, list[str]]:
            graphs = dict.fromkeys(noises, silence) if task is None else dict(phones_of(task))
            said = [] if task is None else [" ".join(map(str, graph.best.phones.tolist())) for graph in graphs.values()]
            entries = ((name, Supervision.of(graph, tree)) for name, graph in graphs.items())
            return archived(entries, lambda out, supervision: supervision.write(out)), said

        notes = write_in_parts(out / SUPERVISION, numerators, [*tasks, None], run.workers, "numerators")
        said = [np.array(phones.split(), np.int32) for note in notes for phones in note]
        lacking = max(0, _PHONE_LM_WORDS - sum(len(item.words) for item in run.data.items))
        said += shuffled_sentences(run.lang, {word for item in run.data.items for word in item.words}, 2 * lacking)
        # Long histories would only learn a small corpus by heart again.
        write_denominator(out, said, tree, transitions, PhoneLmOptions(ngram_order=3 if lacking else 4))

    def examples(self, inputs: Output, targets: Output, options: TrainerOptions) -> tuple[ChainExamples, ChainExamples]:
        """For training, and held out."""
        speech = [version for version in self.versions if version != _NOISE]
        keys = [(item.id, version.name(item.id)) for item in self.run.data.items for version in speech]
        keys += [(key, key) for key in self._noises()]
        takes = (Take(name, key, self._lengths[key]) for name, key in keys if key in self._lengths)
        supervision, denominator = stored_supervision(targets.folder), read_fst(targets / "den.fst")
        examples = ChainExamples.of(takes, supervision, stored_inputs(inputs.folder), denominator, options)
        return examples.split({utterance.id for utterance in self.run.held_out})

    def network(
        self, start: Blueprint | NetworkModel, hmms: Output, inputs: Output, targets: Output, options: TrainerOptions
    ) -> Output:
        """`hmms` has the tree and the transitions. A model to `start` from must be the one in there."""
        run = self.run

        def train(out: Path) -> None:
            from senone.training.chain_training import ChainTraining, initial_network

            examples = self.examples(inputs, targets, options)
            if isinstance(model := start, Blueprint):
                _, transitions = read_hmms(hmms.folder)
                write_lines(out / "network.xconfig", model.lines(transitions.num_pdfs))
                config = model.xconfig(transitions.num_pdfs, options.seed)
                network = initial_network(config, examples[0], transitions.num_pdfs, run.workers)
                model = NetworkModel(transitions, network, np.empty(0))
            write_skipped(out, examples[0].skipped)
            training = ChainTraining(model, examples, out, run.workers)
            if not all((out / name).exists() for name in NETWORK_FILES):  # they are written last
                training.run()
            training.clean_up()

        xconfig = isinstance(start, Blueprint) and start.text
        held_out = [utterance.id for utterance in run.held_out]
        network = run.stage("network", train, hmms, inputs, targets, xconfig, options.but(device=None), held_out)
        run.skipped.update(read_skipped(network.folder))
        return network


class ChainRecipe:
    """With no `blueprint`, it stops short of the network and makes no i-vectors."""

    def __init__(self, run: Run, gmm: Output, versions: tuple[Perturbation, ...], blueprint: Blueprint | None):
        self.run, self.gmm = run, gmm
        dims = blueprint.input_dims() if blueprint else {}
        bins = dims.get("input", 40)
        self.mfcc = MfccOptions(
            sample_frequency=run.rate, use_energy=False, num_mel_bins=bins, num_ceps=bins, high_freq=-run.rate / 40
        )
        self._ivector_dim = dims.get("ivector", 0)
        self.stages = stages = ChainStages(run, self.mfcc, versions)
        sizes = run.sizes.ubm_gaussians, self._ivector_dim
        self.extractor = run.stage("extractor", self._train_extractor, stages.hires, *sizes)
        self.inputs = stages.inputs(self.setup, self.extractor)
        tree_options = ChainTreeOptions(num_leaves=run.sizes.chain_leaves)

        def build_tree(out: Path) -> None:
            build_chain_tree(Rung(run.data, run.lang, out, run.workers), gmm.folder, tree_options)

        self.tree = run.stage("chain_tree", build_tree, run.data_key, gmm, tree_options)
        self.targets = run.stage("targets", self._store_targets, run.data_key, gmm, _LATTICES, self.tree, stages.hires)

    def _store_targets(self, out: Path) -> None:
        rung = Rung(self.run.data, self.run.lang, out, self.run.workers, resume=True)
        model = rung.read_model(self.gmm.folder)
        rung.corpus.load_frames(model.front_end, read_transforms(self.gmm.folder))
        lattices_of, transitions = lattice_maker(rung, model, _LATTICES), model.transitions

        def phones_of(shard: Shard) -> Iterable[tuple[str, PhoneGraph]]:
            lattices = lattices_of(shard).items()
            return ((key, phone_graph(own, transitions)) for key, own in lattices if isinstance(own, Lattice))

        self.stages.store_targets(out, phones_of, rung.corpus.shards, *read_hmms(self.tree.folder))

    def _train_extractor(self, out: Path) -> None:
        """For a network that takes no i-vectors, only the statistics that online CMVN starts from."""
        gaussians, workers = self.run.sizes.ubm_gaussians, self.run.workers
        data = stored_features(self.stages.hires.folder, {}).first_frames(_EXTRACTOR_FRAMES)
        source = train_pca(data, OnlineCmvnOptions(), PcaOptions(max_utts=1000), workers)
        if not self._ivector_dim:
            write_array(out / "global_cmvn.stats", source.global_stats)
            return
        ubm = train_ubm(data, source, gaussians, UbmOptions(num_frames=800 * gaussians, num_iters=0), workers)
        options = ExtractorOptions(ivector_dim=self._ivector_dim, num_iters=6)
        train_extractor(data, source, ubm, out, options, workers).write(out)

    @cached_property
    def setup(self) -> OnlineSetup:
        stats = read_matrix(self.extractor / "global_cmvn.stats", np.float64)
        ivectors = IvectorModel.read(paths_in(self.extractor.folder), VOSK_IVECTORS) if self._ivector_dim else None
        return OnlineSetup(self.mfcc, (stats, OnlineCmvnOptions()), ivectors)

    def assemble(self, network: Output, model: Path) -> None:
        """Lay out `am`, `ivector` and `conf`, with the configs through which Kaldi finds them."""
        trained = [network / name for name in (*NETWORK_FILES, "network.xconfig")]
        for source in (*trained, self.tree / "tree", self.targets / "den.fst"):
            copy(source, model / "am" / source.name)
        silence = ":".join(map(str, self.run.lang.phone_list("silence")))
        online = write_input(self.setup, model) | {"endpoint.silence_phones": silence}
        write_config(model / "conf" / "online.conf", online)
