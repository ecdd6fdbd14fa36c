"""Steps that copy, cut and mend data directories. Loading NumPy would double their time, so only a few branches do."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field

from senone.corpus.data_tables import DataTables
from senone.corpus.splitting import split_speakers
from senone.errors import SenoneError, some
from senone.io.text import read_lines
from senone.options import Numbers, Options
from senone.runtime.progress import log


class SplitOptions(Options):
    per_utt: bool = False


class FixOptions(Options):
    utt_extra_files: Annotated[tuple[str, ...], Numbers] = ()
    spk_extra_files: Annotated[tuple[str, ...], Numbers] = ()


class CopyOptions(Options):
    spk_prefix: str = Field("", pattern=r"^\S*$")
    spk_suffix: str = Field("", pattern=r"^\S*$")
    utt_prefix: str = Field("", pattern=r"^\S*$")
    utt_suffix: str = Field("", pattern=r"^\S*$")


class SubsetOptions(Options):
    speakers: bool = False
    shortest: bool = False
    first: bool = False
    last: bool = False
    per_spk: bool = False
    spk_list: Path | None = None
    utt_list: Path | None = None


class SpeakerOptions(Options):
    utts_per_spk_max: int = -1
    seconds_per_spk_max: float = -1
    respect_speaker_info: bool = True


def _apart(source: Path, target: Path) -> None:
    if source.resolve() == target.resolve():
        raise SenoneError("the source and the destination must be different folders", target)


def _durations(tables: DataTables) -> dict[str, float]:
    if "utt2dur" in tables.tables and tables.tables["utt2dur"].keys() >= tables.speaker_of.keys():
        try:
            return {key: float(value) for key, value in tables.tables["utt2dur"].items()}
        except ValueError as error:
            raise SenoneError(str(error), tables.source / "utt2dur") from None
    from senone.corpus.data_dir import read_data_dir

    utterances = read_data_dir(tables.source).utterances
    found = {u.id: (u.recording.source.header()[1] if u.end is None else u.end) - u.start for u in utterances}
    if lacking := sorted(tables.speaker_of.keys() - found.keys()):
        raise SenoneError(f"these utterances have no audio, so run fix_data_dir first: {some(lacking)}", tables.source)
    return found


def split_data(data: Path, num_jobs: int, *, options: SplitOptions) -> None:
    """Cut DATA into DATA/splitN/1 to N, keeping each speaker in one part unless --per-utt is given."""
    tables = DataTables.read(data)
    groups = {key: [key] for key in tables.speaker_of} if options.per_utt else tables.speakers()
    if num_jobs > len(groups):
        kind = "utterances" if options.per_utt else "speakers"
        raise SenoneError(f"has only {len(groups)} {kind} to share among {num_jobs} jobs", data)
    for job, names in enumerate(split_speakers(groups, num_jobs, options.per_utt), 1):
        part = tables.only([key for name in names for key in groups[name]])
        part.write(data / f"split{num_jobs}{'utt' if options.per_utt else ''}" / str(job))


def fix_data_dir(data: Path, *, options: FixOptions) -> None:
    """Sort DATA's tables and drop the utterances that any lacks. The old files go to DATA/.backup."""
    tables = DataTables.read(data, options.utt_extra_files, options.spk_extra_files)
    kept = tables.complete()
    tables.only(kept).write(data)
    log.info("kept %d of %d utterances", len(kept), len(tables.speaker_of))


def copy_data_dir(source: Path, destination: Path, *, options: CopyOptions) -> None:
    """Copy a data directory, maybe adding to the ids of its utterances and speakers."""
    _apart(source, destination)
    DataTables.read(source).renamed(
        lambda key: options.utt_prefix + key + options.utt_suffix,
        lambda name: options.spk_prefix + name + options.spk_suffix,
    ).write(destination)


def _lengths(tables: DataTables) -> Mapping[str, float]:
    """In frames where there are features, or else in seconds."""
    if "feats.scp" not in tables.tables:
        return _durations(tables)
    from senone.training.dataset import Dataset

    return {item.id: item.num_frames for item in Dataset.read(tables.source).items}


def _choose(tables: DataTables, count: int, options: SubsetOptions) -> list[str]:
    keys, speakers = sorted(tables.speaker_of), tables.speakers()

    def spread(among: list[str]) -> list[str]:
        return among if count >= len(among) else [among[(2 * i + 1) * len(among) // (2 * count)] for i in range(count)]

    if options.per_spk:
        return [key for own in speakers.values() for key in spread(own)]
    if count > len(keys):
        raise SenoneError(f"has only {len(keys)} utterances, not {count}", tables.source)
    if options.speakers:
        from senone.training.dataset import seed_of

        chosen: list[str] = []
        for name in sorted(speakers, key=seed_of):
            chosen += speakers[name] if len(chosen) < count else []
        return chosen
    if options.shortest:
        lengths = _lengths(tables)
        return sorted((key for key in keys if key in lengths), key=lambda key: lengths[key])[:count]
    return keys[:count] if options.first else keys[-count:] if options.last else spread(keys)


def subset_data_dir(source: Path, count: str, destination: Path | None = None, *, options: SubsetOptions) -> None:
    """Copy COUNT utterances, spread evenly unless an option says otherwise. With a list, leave COUNT out."""
    listing = options.spk_list or options.utt_list
    if len(options.model_dump(exclude_defaults=True)) > 1:
        raise SenoneError("give only one way of choosing")
    if (destination is None) != bool(listing) or not (listing or (count.isdecimal() and int(count) > 0)):
        raise SenoneError("expected SOURCE COUNT DESTINATION, or SOURCE DESTINATION with --spk-list or --utt-list")
    destination = destination or Path(count)
    _apart(source, destination)
    tables = DataTables.read(source)
    if listing:
        names = {line.split()[0] for _, line in read_lines(listing)}
        chosen = [key for key, speaker in tables.speaker_of.items() if (speaker if options.spk_list else key) in names]
    else:
        chosen = _choose(tables, int(count), options)
    tables.only(chosen).write(destination)
    log.info("kept %d of %d utterances", len(chosen), len(tables.speaker_of))


def modify_speaker_info(source: Path, destination: Path, *, options: SpeakerOptions) -> None:
    """Copy a data directory, cutting each speaker into several with few utterances each."""
    _apart(source, destination)
    most, longest = options.utts_per_spk_max, options.seconds_per_spk_max
    if most <= 0 and longest <= 0:
        raise SenoneError("give --utts-per-spk-max, --seconds-per-spk-max or both")
    tables, speaker_of = DataTables.read(source), dict[str, str]()
    seconds = _durations(tables) if longest > 0 else dict.fromkeys(tables.speaker_of, 0.0)
    speakers = tables.speakers() if options.respect_speaker_info else {"speaker": sorted(tables.speaker_of)}
    for name, keys in speakers.items():
        groups, filled = [keys[:1]], seconds[keys[0]]
        for key in keys[1:]:
            if len(groups[-1]) == most or 0 < longest < filled + seconds[key]:
                groups.append([])
                filled = 0
            groups[-1].append(key)
            filled += seconds[key]
        width = len(str(len(groups)))
        speaker_of |= {key: f"{name}-{number:0{width}}" for number, group in enumerate(groups, 1) for key in group}
    tables.with_speakers(speaker_of).write(destination)
