"""Steps that add features and their statistics to a data directory."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from senone.corpus.corpus import report_skipped
from senone.corpus.data_dir import read_data_dir
from senone.corpus.data_tables import write_table
from senone.errors import SenoneError, UtteranceError
from senone.features.options import MfccOptions
from senone.io.files import copy
from senone.io.kaldi import Writer
from senone.io.tables import ark_writer, write_ark
from senone.io.text import read_keyed, write_lines
from senone.options import Numbers, Options
from senone.runtime.progress import log
from senone.runtime.workers import Workers
from senone.training.dataset import Dataset
from senone.training.features import extract_features


class MakeMfccOptions(Options):
    mfcc_config: Path = Path("conf/mfcc.conf")
    compress: bool = True
    write_utt2num_frames: bool = True
    write_utt2dur: bool = True


class CmvnStatsOptions(Options):
    fake: bool = False
    """Statistics that change nothing."""
    fake_dims: Annotated[tuple[int, ...], Numbers] = ()


def _adopt(scp: Path, data: Path, name: str) -> None:
    write_table(data, name, {key: place for key, (_, place) in read_keyed(scp).items()})


def make_mfcc(
    data: Path, log_dir: Path | None = None, mfcc_dir: Path | None = None, *, options: MakeMfccOptions, workers: Workers
) -> None:
    """Compute the MFCCs of DATA into MFCC_DIR (default: DATA/data), and list them in DATA/feats.scp."""
    for name in ("spk2warp", "utt2warp"):
        if (data / name).exists():
            raise SenoneError("warping factors for each speaker or utterance are not supported", data / name)
    mfcc, corpus = MfccOptions.read(options.mfcc_config), read_data_dir(data)
    stem = (mfcc_dir or data / "data") / f"raw_mfcc_{data.resolve().name}.1"
    ark, scp = Path(f"{stem}.ark"), Path(f"{stem}.scp")
    lengths, durations, skipped = {}, {}, dict(corpus.skipped)
    with ark_writer(ark, Writer.raw, scp) as add:
        for done in extract_features(corpus.utterances, mfcc, workers, options.compress):
            if isinstance(done.stored, UtteranceError):
                skipped[done.id] = str(done.stored)
            else:
                add(done.id, done.stored)
                lengths[done.id], durations[done.id] = str(done.num_frames), f"{done.duration:.7g}"
        report_skipped(skipped)
        if not lengths:
            raise SenoneError("none of its utterances could be read", data)
    _adopt(scp, data, "feats.scp")
    if options.write_utt2num_frames:
        write_table(data, "utt2num_frames", lengths)
    if options.write_utt2dur:
        write_table(data, "utt2dur", durations)
    write_lines(data / "frame_shift", [f"{mfcc.frame_seconds:g}"])
    copy(options.mfcc_config, data / "conf" / "mfcc.conf")
    summary = f"made the features of {len(lengths)} of {len(lengths) + len(skipped)} utterances"
    lines = [f"skipped {name}: {reason}" for name, reason in skipped.items()]
    write_lines((log_dir or data / "log") / f"make_mfcc_{data.resolve().name}.1.log", [*lines, summary])
    log.info(summary)


def compute_cmvn_stats(
    data: Path,
    log_dir: Path | None = None,
    cmvn_dir: Path | None = None,
    *,
    options: CmvnStatsOptions,
    workers: Workers,
) -> None:
    """Compute each speaker's CMVN statistics into CMVN_DIR (default: DATA/data), and list them in DATA/cmvn.scp."""
    speakers = replace(Dataset.read(data), stored_cmvn=None).with_cmvn(workers).cmvn
    for stats in speakers.values():
        faked = list(range(stats.shape[1] - 1) if options.fake else options.fake_dims)
        if not all(0 <= dim < stats.shape[1] - 1 for dim in faked):
            raise SenoneError(f"--fake-dims must be below the features' dimension, {stats.shape[1] - 1}")
        stats[0, faked], stats[1, faked] = 0, stats[0, -1]
    stem = (cmvn_dir or data / "data") / f"cmvn_{data.resolve().name}"
    write_ark(Path(f"{stem}.ark"), speakers.items(), Writer.array, Path(f"{stem}.scp"))
    _adopt(Path(f"{stem}.scp"), data, "cmvn.scp")
    write_lines((log_dir or data / "log") / f"{stem.name}.log", [f"made the statistics of {len(speakers)} speakers"])
