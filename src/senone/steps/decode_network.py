"""Steps that decode to lattices with a network: from stored features, or straight from audio."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from senone.corpus.corpus import by_speaker
from senone.corpus.data_dir import read_data_dir
from senone.errors import SenoneError, UtteranceError
from senone.features.cmvn import CmvnOptions, OnlineCmvn, OnlineCmvnOptions, cmvn_stats
from senone.features.context import Transform
from senone.gmm.front_end import FrontEnd
from senone.io.kaldi import Reader, read_matrix
from senone.io.tables import Table
from senone.io.text import read_integer
from senone.lattice.folders import source_of
from senone.lattice.lattice import Lattice
from senone.nnet.compiled import NetworkFile
from senone.options import read_option_words
from senone.recognize.acoustics import Job
from senone.recognize.layout import Layout
from senone.recognize.network_acoustics import NetworkAcoustics
from senone.recognize.network_scoring import Mode, NetworkScoring, ScoringOptions
from senone.recognize.online_setup import SilenceWeighting
from senone.recognize.runs import Run, process
from senone.runtime.progress import log
from senone.runtime.workers import Workers
from senone.search.endpoints import Endpointer, EndpointOptions
from senone.search.search import Scorer, Search
from senone.steps.decode_folder import DecodeOptions, attempt, graph_for, in_jobs, write_jobs
from senone.steps.ivector_folder import check_same_extractor, read_ivectors
from senone.steps.placement import Placement
from senone.steps.scoring import score_if_asked
from senone.training.alignments import read_by_job
from senone.training.dataset import Dataset, Item

Features = Callable[[Item], np.ndarray]


class StoredOptions(DecodeOptions):
    online_ivector_dir: Path | None = None
    ivector_scale: float = 1


class Nnet2Options(StoredOptions):
    transform_dir: Path | None = None
    feat_type: Literal["raw", "lda"] | None = None


class ChunkOptions(DecodeOptions):
    post_decode_acwt: float = Field(1, gt=0)
    frames_per_chunk: int = Field(50, ge=1)
    extra_left_context_initial: int = 0


class LoopedOptions(StoredOptions, ChunkOptions):
    skip_diagnostics: bool = False
    """The only diagnostic, the lattices' depth, costs nothing."""
    batch_am_decoder: bool = False


class ChunkedOptions(LoopedOptions):
    extra_left_context: int = 0
    extra_right_context: int = 0
    extra_left_context_initial: int = -1
    extra_right_context_final: int = -1


class OnlineOptions(ChunkOptions):
    frames_per_chunk: int = Field(20, ge=1)
    lattice_beam: float = Field(6, gt=0)
    online_config: Path | None = None
    per_utt: bool = False
    online: bool = True
    """If false, every frame gets the i-vector of its whole utterance."""
    do_endpointing: bool = False
    """Stop at each utterance's first endpoint."""
    do_speex_compressing: Literal[False, "false"] = False
    silence_weight: float = Field(1, ge=0, le=1)
    max_state_duration: float = 40


def _scoring(source: Path, options: DecodeOptions, mode: Mode, nnet2: bool = False) -> NetworkScoring:
    file, stated = NetworkFile(source / f"{options.iter}.mdl"), source / "frame_subsampling_factor"
    if not file.is_network or file.nnet2 != nnet2:
        raise SenoneError(f"is not an nnet{2 if nnet2 else 3} model", file.path)
    if file.natural_subsampling > 1 and "acwt" not in options.model_fields_set:
        log.warning("this is a chain model, so it needs --acwt 1.0 --post-decode-acwt 10.0")
    factor = read_integer(stated) if stated.exists() else None
    settings = dict(options) | {"mode": mode, "frame_subsampling_factor": factor}
    return NetworkScoring(file, ScoringOptions.among(settings))


def _ivectors(source: Path, folder: Path | None) -> tuple[Table[np.ndarray] | None, int]:
    if folder is None:
        return None, 1
    check_same_extractor(source, folder)
    return read_ivectors(folder)


def _decode_stored(
    graph: Path,
    data: Dataset,
    out: Path,
    features: Features,
    scoring: NetworkScoring,
    options: StoredOptions,
    workers: Workers,
    placement: Placement,
) -> None:
    ivectors, period = _ivectors(source_of(out), options.online_ivector_dir)
    decoding = graph_for(graph, source_of(out), scoring.file.transitions)
    scale = getattr(options, "post_decode_acwt", 1)

    def lattice(item: Item) -> Lattice:
        if ivectors is not None and item.id not in ivectors:
            raise UtteranceError("has no i-vectors")
        own = None if ivectors is None else ivectors[item.id] * np.float32(options.ivector_scale)
        if own is not None and abs(len(own) - item.num_frames / period) > 5:
            raise UtteranceError(f"has {item.num_frames} frames, but i-vectors for {len(own) * period}")
        search = decoding.search(scoring.scorer(features(item), own, period), options.search())
        return search.word_lattice().scaled(acoustic=scale)

    outcomes = workers.map(lambda item: attempt(item.id, lambda: lattice(item)), data.items)
    write_jobs(out, in_jobs(data.ids_by_speaker(), outcomes, placement), len(data.items), "decode")


def _nnet2_transforms(folder: Path, source: Path, front_end: FrontEnd, data: Dataset) -> dict[str, np.ndarray]:
    if front_end.matrix is not None:
        theirs = filter(Path.exists, (folder / "final.mat", source_of(folder) / "final.mat"))
        if not any(np.array_equal(read_matrix(path), front_end.matrix) for path in theirs):
            raise SenoneError(f"its transforms are not for the features of {source / 'final.mat'}", folder)
    transforms = read_by_job(folder, front_end.nnet2_transforms, Reader.matrix)
    if transforms.keys().isdisjoint(data.speakers()):
        raise SenoneError("has no transforms for the speakers of the data", folder)
    return transforms


def _nnet2_features(source: Path, data: Dataset, options: Nnet2Options) -> Features:
    order = read_integer(source / "delta_order") if (source / "delta_order").exists() else 0
    front_end = FrontEnd.for_nnet2(source, options.feat_type, order)
    transforms = _nnet2_transforms(options.transform_dir, source, front_end, data) if options.transform_dir else {}

    def features(item: Item) -> np.ndarray:
        if transforms and item.speaker not in transforms:
            raise UtteranceError("its speaker has no fMLLR transform")
        frames = front_end.apply(data.features[item.id], data.cmvn[item.speaker])
        return Transform(frames.shape[1], transforms[item.speaker]).push(frames) if transforms else frames

    return features


def nnet2(graph: Path, data: Path, dir: Path, *, options: Nnet2Options, workers: Workers, placement: Placement) -> None:
    """Decode DATA to lattices in DIR with the nnet2 model in the folder above DIR, and score them."""
    if options.stage <= 1:
        source, dataset = source_of(dir), Dataset.read(data)
        scoring = _scoring(source, options, "looped", nnet2=True)
        features = _nnet2_features(source, dataset, options)
        _decode_stored(graph, dataset, dir, features, scoring, options, workers, placement)
    score_if_asked(data, graph, dir, options, workers)


def _nnet3_features(source: Path, data: Dataset) -> Features:
    settings = read_option_words(source / "cmvn_opts") if (source / "cmvn_opts").exists() else None
    if (source / "online_cmvn").exists():
        overall = read_matrix(source / "global_cmvn.stats", np.float64)
        options = OnlineCmvnOptions.checked(settings or {})
        before = {}
        for items in data.speakers().values():
            stats = np.zeros_like(overall)
            for item in items:
                before[item.id], stats = stats, stats + cmvn_stats(data.features[item.id])
        return lambda item: OnlineCmvn(overall, options, before[item.id]).push(data.features[item.id])
    if settings is None or not (cmvn := CmvnOptions.checked(settings)).norm_means:
        return lambda item: data.features[item.id]
    return lambda item: FrontEnd(cmvn).normalise(data.features[item.id], data.cmvn[item.speaker])


def _nnet3(
    graph: Path, data: Path, out: Path, mode: Mode, options: LoopedOptions, workers: Workers, placement: Placement
) -> None:
    if options.stage <= 1:
        scoring, dataset = _scoring(source_of(out), options, mode), Dataset.read(data)
        features = _nnet3_features(source_of(out), dataset)
        _decode_stored(graph, dataset, out, features, scoring, options, workers, placement)
    score_if_asked(data, graph, out, options, workers)


def chunked(
    graph: Path, data: Path, dir: Path, *, options: ChunkedOptions, workers: Workers, placement: Placement
) -> None:
    """Decode DATA to lattices in DIR, chunk by chunk, with the nnet3 model in the folder above DIR, and score them."""
    _nnet3(graph, data, dir, "chunked", options, workers, placement)


def looped(
    graph: Path, data: Path, dir: Path, *, options: LoopedOptions, workers: Workers, placement: Placement
) -> None:
    """As nnet3/decode, with the state of recurrences carried from chunk to chunk."""
    _nnet3(graph, data, dir, "looped", options, workers, placement)


def online(
    graph: Path, data: Path, dir: Path, *, options: OnlineOptions, workers: Workers, placement: Placement
) -> None:
    """Decode DATA's audio to lattices in DIR with the online nnet3 model in the folder above DIR, and score them."""
    if options.stage <= 0:
        _decode_audio(graph, data, dir, options, workers, placement)
    score_if_asked(data, graph, dir, options, workers)


def _decode_audio(
    graph: Path, data: Path, out: Path, options: OnlineOptions, workers: Workers, placement: Placement
) -> None:
    source, corpus = source_of(out), read_data_dir(data)
    config = options.online_config or source / "conf" / "online.conf"
    layout = Layout(source, name=f"{options.iter}.mdl", online_config=config)
    setup, scoring = layout.online_setup(), _scoring(source, options, "online")
    decoding = graph_for(graph, source, scoring.file.transitions)
    if options.silence_weight != 1:
        weighting = SilenceWeighting.among(dict(options) | {"silence_phones": decoding.silence_phones})
        setup = replace(setup, silence=weighting)
    if not options.online:
        setup = replace(setup, silence=SilenceWeighting())  # weights come from a search, which here starts too late
    acoustics = NetworkAcoustics(scoring, setup, foresight=not options.online)
    endpoints = EndpointOptions.from_settings(layout.settings)
    rules, silence = list(endpoints.named_rules().values()), endpoints.silence_phones or decoding.silence_phones

    def lattice(scorer: Scorer, duration: float) -> Lattice:
        search = Search(decoding.graph, options.search())
        if options.do_endpointing:
            scorer(Endpointer(search, rules, acoustics.transitions, silence, acoustics.frame_seconds))
        else:
            scorer(search)
        return search.word_lattice().scaled(acoustic=options.post_decode_acwt)

    speakers = dict(sorted(by_speaker(corpus.utterances).items()))
    runs = (Run(run) for own in speakers.values() for run in ([[u] for u in own] if options.per_utt else [own]))
    job = Job(lattice, lambda scorer: decoding.search(scorer, options.search()).best_path())
    outcomes = ((u.id, outcome) for u, outcome in process(acoustics, lambda _: job, runs, workers, lambda _: None))
    ids = {name: [utterance.id for utterance in own] for name, own in speakers.items()}
    write_jobs(out, in_jobs(ids, outcomes, placement), len(corpus.utterances), "decode", corpus.skipped)
