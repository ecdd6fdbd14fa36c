"""Steps for folders that go from audio to scores: making one, and aligning with one."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from senone.corpus.corpus import by_speaker, report_skipped
from senone.corpus.data_dir import read_data_dir
from senone.corpus.splitting import split_speakers
from senone.errors import SenoneError, UtteranceError
from senone.features.cmvn import OnlineCmvnOptions
from senone.features.options import FbankOptions, MfccOptions
from senone.gmm.ivectors import FILES, paths_in
from senone.graph.lang import Lang
from senone.io.files import copy, require_files
from senone.io.text import read_lines, write_lines
from senone.lang.symbols import check_phones_compatible
from senone.options import write_config
from senone.recognize.layout import Layout
from senone.recognize.model import Model, Run, process
from senone.runtime.progress import log, progress
from senone.runtime.workers import Workers
from senone.steps.ivectors import CMVN_MARKER, SelectionOptions, write_extractor_config
from senone.steps.placement import Placement
from senone.training.alignments import write_alignments
from senone.training.gmm_options import BeamOptions

_NNET2_CONFIG = "online_nnet2_decoding.conf"


class PrepareOptions(SelectionOptions):
    feature_type: Literal["mfcc", "fbank"] = "mfcc"
    add_pitch: Literal[False, "false"] = False
    mfcc_config: Path = Path("conf/mfcc.conf")
    fbank_config: Path = Path("conf/fbank.conf")
    online_cmvn_config: Path | None = None
    """By default the extractor's."""
    max_count: float = Field(100, ge=0)
    iter: str = "final"


class AlignStepOptions(BeamOptions):
    iter: str = "final"


def _prepare(name: str, lang: Path, folders: list[Path], options: PrepareOptions) -> None:
    *given, source, out = folders
    extractor, kind, conf = next(iter(given), None), options.feature_type, out / "conf"
    feature_config, model = (
        options.mfcc_config if kind == "mfcc" else options.fbank_config,
        source / f"{options.iter}.mdl",
    )
    require_files(
        lang / "phones.txt",
        model,
        source / "tree",
        feature_config,
        *(paths_in(extractor).values() if extractor else ()),
    )
    if (source / "phones.txt").exists():
        check_phones_compatible(lang / "phones.txt", source / "phones.txt")
    (MfccOptions if kind == "mfcc" else FbankOptions).read(feature_config)
    stated = [path for path in (options.online_cmvn_config, extractor and extractor / FILES["cmvn_config"]) if path]
    if len(cmvn := {OnlineCmvnOptions.read(path) for path in stated}) > 1:
        raise SenoneError(f"differs from the extractor's {stated[1]}", stated[0])

    copy(model, out / "final.mdl")
    copy(lang / "phones.txt", out / "phones.txt")
    copy(feature_config, conf / f"{kind}.conf")
    for file in ("tree", "frame_subsampling_factor", "online_cmvn"):
        if (source / file).exists():
            copy(source / file, out / file)
    settings: dict[str, object] = {"feature_type": kind, f"{kind}_config": (conf / f"{kind}.conf").absolute()}
    if extractor:
        for path in (*paths_in(extractor).values(), extractor / "splice_opts", extractor / CMVN_MARKER):
            if path.exists():
                copy(path, out / "ivector_extractor" / path.name)
        settings["ivector_extraction_config"] = write_extractor_config(
            conf, out / "ivector_extractor", options.for_extractor(extractor)
        )
    settings["endpoint.silence_phones"] = ":".join(map(str, Lang(lang).phone_list("silence")))
    if (source / "online_cmvn").exists():
        copy(source / "global_cmvn.stats", out / "global_cmvn.stats")
        (cmvn.pop() if cmvn else OnlineCmvnOptions()).write(conf / "online_cmvn.conf")
        settings |= {
            "cmvn_config": (conf / "online_cmvn.conf").absolute(),
            "global_cmvn_stats": (out / "global_cmvn.stats").absolute(),
        }
    if (conf / name).exists():
        copy(conf / name, conf / f"{name}.bak")
    write_config(conf / name, settings)
    Model(Layout(out), {}).parts.acoustics(decoding=False)  # refuses features that don't fit the model


def prepare_nnet2(lang: Path, extractor: Path, src: Path, dir: Path | None = None, *, options: PrepareOptions) -> None:
    """Gather the nnet2 model in SRC and all that its input needs into DIR. EXTRACTOR may be left out."""
    _prepare(_NNET2_CONFIG, lang, [extractor, src, *([dir] if dir else [])], options)


def prepare_nnet3(lang: Path, extractor: Path, src: Path, dir: Path | None = None, *, options: PrepareOptions) -> None:
    """Gather the nnet3 model in SRC and all that its input needs into DIR. EXTRACTOR may be left out."""
    _prepare("online.conf", lang, [extractor, src, *([dir] if dir else [])], options)


def align(
    data: Path,
    lang: Path,
    src: Path,
    ali: Path,
    *,
    options: AlignStepOptions,
    workers: Workers,
    placement: Placement,
) -> None:
    """Align DATA with the online model in SRC, computing features and i-vectors straight from wav.scp."""
    name, config = f"{options.iter}.mdl", src / "conf" / _NNET2_CONFIG
    require_files(src / "tree", src / name, data / "wav.scp", data / "text", lang / "L.fst", lang / "oov.int", config)
    aligner = Model(Layout(src, lang=lang, name=name), dict(options.alignment())).aligner
    corpus = read_data_dir(data)
    alignments, failed = {}, dict(corpus.skipped)
    runs = map(Run, by_speaker(corpus.utterances).values())
    with progress(aligner.verb, len(corpus.utterances)) as advance:
        for utterance, outcome in process(aligner.acoustics, aligner.path_job, runs, workers, advance):
            if isinstance(outcome, UtteranceError):
                failed[utterance.id] = str(outcome)
            else:
                alignments[utterance.id] = outcome.alignment
    report_skipped(failed)
    if not alignments:
        raise SenoneError("none of its utterances could be aligned", data)

    speakers = {speaker: [u.id for u in own] for speaker, own in by_speaker(corpus.utterances).items()}
    write_alignments(ali, speakers, alignments, {}, placement.num_files)
    for path in (src / "tree", src / name, lang / "phones.txt"):
        copy(path, ali / path.name)
    write_lines(ali / "feature.conf", [line for _, line in read_lines(config) if not line.startswith("--endpoint")])
    for job, names in enumerate(split_speakers(speakers, placement.num_files), 1):
        keys = [key for speaker in names for key in speakers[speaker]] + list(corpus.skipped if job == 1 else ())
        lines = [f"WARNING skipped {key}: {failed[key]}" for key in keys if key in failed]
        write_lines(
            ali / "log" / f"align.{job}.log",
            [*lines, f"Done {len(keys) - len(lines)}, errors on {len(lines)}"],
        )
    log.info("aligned %d of %d utterances", len(alignments), len(alignments) + len(failed))
    aligner.report_unknown_words()
