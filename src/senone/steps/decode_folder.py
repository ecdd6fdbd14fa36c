"""What the decoding steps share: their common options, and the way from lattices to a scored folder."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field

from senone.corpus.corpus import report_skipped
from senone.corpus.splitting import split_speakers
from senone.errors import SenoneError, UtteranceError
from senone.hmm.transitions import TransitionModel
from senone.io.text import write_lines
from senone.lang.symbols import check_same_phones
from senone.lattice.folders import write_lattices
from senone.lattice.lattice import Lattice
from senone.lattice.paths import depth
from senone.recognize.decoding_graph import DecodingGraph
from senone.runtime.progress import log, progress
from senone.search.search import SearchOptions
from senone.steps.placement import Placement
from senone.steps.scoring import ScoredOptions

Outcome = tuple[str, Lattice | UtteranceError]


class DecodeOptions(ScoredOptions):
    acwt: float = Field(0.1, gt=0)
    beam: float = Field(15, gt=0)
    lattice_beam: float = Field(8, gt=0)
    max_active: int = Field(7000, gt=0)
    min_active: int = Field(200, ge=0)
    minimize: Literal[False, "false"] = False
    iter: str = "final"
    stage: int = 0
    """Past the script's decoding stages, only the scoring is done."""

    def search(self) -> SearchOptions:
        return SearchOptions.among(dict(self) | {"acoustic_scale": self.acwt})


def graph_for(graph: Path, source: Path, transitions: TransitionModel) -> DecodingGraph:
    check_same_phones(source, graph)
    return DecodingGraph(graph, transitions)


def attempt(name: str, make: Callable[[], Lattice]) -> Outcome:
    try:
        return name, make()
    except UtteranceError as error:
        return name, error


def write_jobs(
    folder: Path, jobs: Iterable[Iterable[Outcome]], total: int, name: str, skipped: Mapping[str, str] = {}
) -> None:
    """Write each job's lattices and its log, list the utterances that have none, and note the lattices' depth."""
    failed, depths = dict(skipped), list[tuple[int, int]]()

    def kept(job: int, outcomes: Iterable[Outcome]) -> Iterator[tuple[str, Lattice]]:
        done, lines = 0, []
        for key, lattice in outcomes:
            advance(1)
            if isinstance(lattice, UtteranceError) or lattice.is_empty:
                failed[key] = str(lattice) if isinstance(lattice, UtteranceError) else "no path is left in its lattice"
                lines.append(f"WARNING skipped {key}: {failed[key]}")
            else:
                done += 1
                depths.append(depth(lattice))
                yield key, lattice
        write_lines(folder / "log" / f"{name}.{job}.log", [*lines, f"Done {done} utterances, failed for {len(lines)}"])

    with progress("lattices", total) as advance:
        write_lattices(folder, (kept(job, outcomes) for job, outcomes in enumerate(jobs, 1)))
    report_skipped(failed)
    on_arcs, frames = sum(count for count, _ in depths), sum(length for _, length in depths)
    if not frames:
        raise SenoneError("no utterance has a lattice", folder)
    summary = f"Overall, lattice depth has mean={on_arcs / frames:.1f}"
    write_lines(folder / "log" / "analyze_lattice_depth_stats.log", [summary])
    log.info("%s", summary)


def in_jobs(
    speakers: Mapping[str, list[str]], outcomes: Iterator[Outcome], placement: Placement
) -> Iterator[Iterator[Outcome]]:
    """Cut outcomes that come speaker by speaker, in order, as Kaldi's split of the data would."""
    for names in split_speakers(speakers, placement.num_files):
        yield (next(outcomes) for name in names for _ in speakers[name])
