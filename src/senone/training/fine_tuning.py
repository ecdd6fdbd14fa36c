"""`senone train --from`: a trained chain network goes on training, on other speech. It aligns that speech itself."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from senone.errors import SenoneError, UtteranceError
from senone.features.options import FeatureOptions
from senone.graph.folder import read_hmms
from senone.hmm.phone_graph import PhoneGraph
from senone.io.files import copy, digest
from senone.io.kaldi import read_object
from senone.lang.new_words import Guesser
from senone.nnet.files import NetworkModel
from senone.recognize.layout import Layout, read_description
from senone.recognize.online_setup import OnlineSetup
from senone.recognize.parts import Parts
from senone.runtime.workers import pack
from senone.search.forced import AlignOptions, ForcedAligner
from senone.training.acoustic_copy import copy_acoustic_model
from senone.training.alignment_lattices import phone_graph
from senone.training.chain_examples import Inputs
from senone.training.chain_options import TrainerOptions
from senone.training.chain_recipe import NETWORK_FILES, ChainStages, PhonesOf, varied_versions
from senone.training.dataset import Item
from senone.training.network_inputs import stored_inputs
from senone.training.new_lexicon import PhoneSet
from senone.training.run import Run
from senone.training.workspace import Output, contents

_ALIGNMENT = AlignOptions(acoustic_scale=1, self_loop_scale=1, retry_beam=80)
_LATTICE_BEAM, _MAX_ACTIVE = 12, 7000
_UTTERANCES_PER_TASK = 16


def source_model(folder: Path, out: Path, has_lexicon: bool) -> Parts:
    """The model to start from, once it is known to have all that fine-tuning needs."""
    layout = Layout(folder)
    source = Parts(layout, {})
    if out.resolve().is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(out.resolve()):
        raise SenoneError("would overlap the model that it starts from: name a folder beside that", out)
    if not source.file.is_network or not source.file.transitions.topology.has_loop_pdfs:
        raise SenoneError("is not a chain model, and only those can be fine-tuned", folder)
    if not (layout.am / "tree").exists():
        raise SenoneError("has no decision tree (`tree`, beside final.mdl), which fine-tuning needs", folder)
    if not has_lexicon and not (folder / "lang").is_dir():
        raise SenoneError("has no lexicon (`lang`): give one with --lexicon", folder)
    return source


@dataclass
class TuningRun(Run):
    """Its phones, features and sample rate are those of the model that it starts from."""

    source: Parts = field(kw_only=True)

    @cached_property
    def _phones(self) -> PhoneSet:
        return PhoneSet(self.source.layout, self.source.file.transitions.topology)

    def _given_lexicon(self) -> Guesser:
        return self._phones.guesser(self.lexicon)

    @property
    def _spells(self) -> bool:
        return False

    @property
    def _guesses(self) -> bool:
        return not self.strict_lexicon

    def write_lang(self, guesser: Guesser, folder: Path) -> None:
        self._phones.write_lang(guesser, folder)

    @cached_property
    def setup(self) -> OnlineSetup:
        return self.source.layout.online_setup()

    @cached_property
    def mfcc(self) -> FeatureOptions:  # type: ignore[override]
        return self.setup.features

    @cached_property
    def unknown_word_trained(self) -> bool:
        return read_description(self.source.layout.folder).get("unknown_word_trained", True)


class FineTuning:
    def __init__(self, run: TuningRun, options: TrainerOptions):
        self.run, self._scoring = run, run.source.scoring()
        self.subsampling = self._scoring.stride
        layout, options = run.source.layout, options.but(subsampling=self.subsampling)

        def take_over(out: Path) -> None:
            copy_acoustic_model(layout, run.source.file, run.lang.phone_list("silence"), out)
            for name in ("tree", "final.mdl"):
                copy(layout.am / name, out / name)

        parts = [contents(layout.folder / name) for name in ("conf", "ivector", "align")]
        self.start = run.stage("start", take_over, digest(layout.model), digest(layout.am / "tree"), parts)
        stages = ChainStages(run, run.mfcc, varied_versions(run.sizes.hours, options.passes))
        inputs = stages.inputs(run.setup, self.start)

        def store_targets(out: Path) -> None:
            tasks = pack(run.data.items, lambda _: 1, _UTTERANCES_PER_TASK)
            stages.store_targets(out, self._aligner(stored_inputs(inputs.folder)), tasks, *read_hmms(layout.am))

        self.targets = run.stage("targets", store_targets, run.data_key, self.start, inputs)
        model = read_object(layout.model, NetworkModel.read)
        self.network: Output = stages.network(model, self.start, inputs, self.targets, options)

    def _aligner(self, inputs: Inputs) -> PhonesOf[list[Item]]:
        scoring = self._scoring
        tree, transitions = read_hmms(self.start.folder)
        aligner = ForcedAligner(self.run.lang.lexicon, tree, transitions, _ALIGNMENT)

        def align(items: list[Item]) -> Iterator[tuple[str, PhoneGraph]]:
            for item in items:
                ivectors = inputs.ivectors[item.id] if inputs.ivectors else None
                scorer = scoring.scorer(inputs.features[item.id], ivectors, inputs.ivector_period)
                try:
                    lattice = aligner.lattice(aligner.graph(item.words), scorer, _LATTICE_BEAM, _MAX_ACTIVE)
                except UtteranceError:
                    continue  # it is listed when the examples are made
                yield item.id, phone_graph(lattice, transitions, _ALIGNMENT.acoustic_scale)

        return align

    def assemble(self, model: Path) -> None:
        for path in self.start.folder.iterdir():
            if path.name not in ("tree", "final.mdl") and not path.name.startswith("."):
                copy(path, model / path.name)
        for source in (*(self.network / name for name in NETWORK_FILES), self.targets / "den.fst"):
            copy(source, model / "am" / source.name)
