"""Steps that make lattices with a GMM: decoding, two-pass decoding with fMLLR, and lattices as alignments."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from senone.errors import SenoneError
from senone.features.context import Transform
from senone.gmm.front_end import FrontEnd
from senone.gmm.mixtures import Mixtures
from senone.gmm.model import parse_gmm_model
from senone.gmm.transforms import estimate_fmllr
from senone.io.kaldi import read_object
from senone.lattice.folders import lattice_files, read_lattices, source_of
from senone.lattice.lattice import Lattice, Weights
from senone.options import Options, Words
from senone.recognize.decoding_graph import DecodingGraph
from senone.recognize.gmm_lattices import evidence_of, rescored_by
from senone.runtime.progress import Relay, log
from senone.runtime.workers import Workers
from senone.search.scorers import gmm_scorer
from senone.search.search import SearchOptions
from senone.steps.decode_folder import DecodeOptions, Outcome, attempt, graph_for, in_jobs, write_jobs
from senone.steps.placement import Placement
from senone.steps.scoring import score_if_asked
from senone.training.alignments import required_transforms, write_transforms
from senone.training.dataset import Dataset, Item, only

_POSTERIOR_BEAM = 4


class ExtraOptions(Options):
    min_active: int | None = Field(None, ge=0)
    max_mem: int | None = Field(None, gt=0)


class GmmDecodeOptions(DecodeOptions):
    acwt: float = Field(0.083333, gt=0)
    beam: float = Field(13, gt=0)
    lattice_beam: float = Field(6, gt=0)


class SingleOptions(GmmDecodeOptions):
    model: Path | None = None
    transform_dir: Path | None = None
    decode_extra_opts: Annotated[ExtraOptions, Words] = ExtraOptions()

    def search(self) -> SearchOptions:
        return super().search().but(**self.decode_extra_opts.model_dump(exclude_none=True))


class FmllrOptions(GmmDecodeOptions):
    first_beam: float = Field(10, gt=0)
    first_max_active: int = Field(2000, gt=0)
    alignment_model: Path | None = None
    adapt_model: Path | None = None
    final_model: Path | None = None
    si_dir: Path | None = None
    silence_weight: float = Field(0.01, ge=0)
    fmllr_update_type: Literal["full"] = "full"
    max_fmllr_jobs: int = Field(25, ge=1)


class _Passes:
    """A data directory, with the features and the graph of a GMM."""

    def __init__(self, graph: Path, data: Path, source: Path, model: Path, workers: Workers):
        self.transitions, self.mixtures = read_object(model, parse_gmm_model)
        self.data, self._front_end, self.workers = Dataset.read(data), FrontEnd.read(source), workers
        self.graph: DecodingGraph = graph_for(graph, source, self.transitions)

    def other(self, model: Path) -> Mixtures:
        transitions, mixtures = read_object(model, parse_gmm_model)
        if not np.array_equal(transitions.tuples, self.transitions.tuples):
            raise SenoneError("has another tree than the other models", model)
        return mixtures

    def frames(self, item: Item, transform: np.ndarray | None = None) -> np.ndarray:
        frames = self._front_end.apply(self.data.features[item.id], self.data.cmvn[item.speaker])
        return frames if transform is None else Transform(frames.shape[1], transform).push(frames)

    def lattice(self, item: Item, mixtures: Mixtures, transform: np.ndarray | None, options: SearchOptions) -> Outcome:
        scorer = gmm_scorer(mixtures, self.frames(item, transform))
        return attempt(item.id, lambda: self.graph.search(scorer, options).word_lattice())

    def decode(
        self,
        out: Path,
        mixtures: Mixtures,
        transforms: Mapping[str, np.ndarray],
        options: SearchOptions,
        placement: Placement,
    ) -> None:
        outcomes = self.workers.map(
            lambda item: self.lattice(item, mixtures, transforms.get(item.speaker), options), self.data.items
        )
        write_jobs(out, in_jobs(self.data.ids_by_speaker(), outcomes, placement), len(self.data.items), "decode")


def decode(
    graph: Path, data: Path, dir: Path, *, options: SingleOptions, workers: Workers, placement: Placement
) -> None:
    """Decode DATA to lattices in DIR with the GMM in the folder above DIR, and score them."""
    source = source_of(dir)
    model = options.model or source / f"{options.iter}.mdl"
    if options.stage <= 0:
        passes = _Passes(graph, data, source, model, workers)
        if model.suffix != ".alimdl" and model.with_name("final.alimdl").exists() and not options.transform_dir:
            log.warning("this model was trained on adapted features, so it does far better with decode_fmllr")
        transforms = required_transforms(options.transform_dir, passes.data.speakers()) if options.transform_dir else {}
        passes.decode(dir, passes.mixtures, transforms, options.search(), placement)
    score_if_asked(data, graph, dir, options, workers)


def decode_fmllr(
    graph: Path, data: Path, dir: Path, *, options: FmllrOptions, workers: Workers, placement: Placement
) -> None:
    """Decode DATA into DIR.si without adaptation, then into DIR with an fMLLR transform for each speaker."""
    source, first_pass = source_of(dir), options.si_dir or Path(f"{dir.absolute()}.si")
    usual = source / f"{options.iter}.mdl"
    if options.stage <= 4:
        passes = _Passes(graph, data, source, options.adapt_model or usual, workers)
        final = passes.other(options.final_model or usual)
        if options.stage <= 0 and not options.si_dir:
            unadapted = usual.with_suffix(".alimdl")
            stored = options.alignment_model or (unadapted if unadapted.exists() else usual)
            quick = options.search().but(beam=options.first_beam, max_active=options.first_max_active)
            passes.decode(first_pass, passes.other(stored), {}, quick, placement)
            score_if_asked(data, graph, first_pass, options, workers)
        _adapted_pass(passes, final, first_pass, dir, options, placement)
    score_if_asked(data, graph, dir, options, workers)


def _adapted_pass(
    passes: _Passes, final: Mixtures, first_pass: Path, out: Path, options: FmllrOptions, placement: Placement
) -> None:
    """Each speaker's transform comes from the first pass, and is improved on the second, which is then rescored."""
    model, weights, speakers = passes.transitions, Weights(options.acwt), passes.data.speakers()
    frame_weights = model.weights_of(passes.graph.silence_phones, options.silence_weight)
    firsts = {
        key: lattice.pruned(_POSTERIOR_BEAM, weights).tidied()
        for key, lattice in read_lattices(*lattice_files(first_pass))
    }
    if not firsts.keys() & passes.data.features.keys():
        raise SenoneError("has lattices of other utterances", first_pass)
    transforms: dict[str, np.ndarray] = {}
    keep = Relay(transforms.__setitem__)

    def adapted(items: list[Item], lattices: Mapping[str, Lattice], start: np.ndarray | None) -> np.ndarray | None:
        found = ((passes.frames(item), lattices[item.id]) for item in items if item.id in lattices)
        evidence = [evidence_of(*pair, model, weights, frame_weights) for pair in found]
        return estimate_fmllr(passes.mixtures, evidence, start)

    def of_speaker(task: tuple[list[Item], Mapping[str, Lattice]]) -> list[Outcome]:
        items, first_lattices = task
        transform = adapted(items, first_lattices, None)
        outcomes = dict(passes.lattice(item, passes.mixtures, transform, options.search()) for item in items)
        good = {key: lattice for key, lattice in outcomes.items() if isinstance(lattice, Lattice)}
        likely = {key: lattice.pruned(_POSTERIOR_BEAM, weights) for key, lattice in good.items()}
        transform = adapted(items, likely, transform)
        keep(items[0].speaker, np.eye(final.dim, final.dim + 1) if transform is None else transform)
        for item in (item for item in items if item.id in good):
            lattice = rescored_by(final, passes.frames(item, transform), good[item.id], model)
            outcomes[item.id] = lattice.pruned(options.lattice_beam, weights)
        return list(outcomes.items())

    tasks = ((items, only(firsts, (item.id for item in items))) for items in speakers.values())
    outcomes = (outcome for found in passes.workers.map(of_speaker, tasks) for outcome in found)
    ids = passes.data.ids_by_speaker()
    write_jobs(out, in_jobs(ids, outcomes, placement), len(passes.data.items), "decode")
    write_transforms(out, ids, transforms, placement.num_files)
