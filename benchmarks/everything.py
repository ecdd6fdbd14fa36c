"""Every command, step and Python entry point beside Kaldi's: `python benchmarks/everything.py --scratch DIR`.

Each side runs on one core, on a long input and on a short one. `first` is senone's short run with empty caches.
Results are kept in DIR/results.json, and only what is missing there, or named by --again, is measured.
"""

import json
import os
import re
import shutil
import sys
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path
from queue import Queue
from threading import Lock

import material
from bench import HERE, Bench, parser_for
from measure import Cost, measure, processor
from rows import TABLE, Row

import senone
from senone.io.files import write_bytes
from senone.steps.index import STEPS

SIDES = "senone", "kaldi", "first"
ROWS = {row.name: row for rows in TABLE.values() for row in rows}
PAGE, MARKED = HERE.parent / "docs/performance.md", re.compile(r"(?s)(?<=<!-- table -->\n).*(?=<!-- end of table -->)")


@dataclass(frozen=True)
class Run:
    row: Row
    side: str
    input: str

    @property
    def command(self) -> str:
        return (self.row.kaldi or "") if self.side == "kaldi" else self.row.ours

    @property
    def key(self) -> str:
        """Rows that run the same share a result, and an edited command loses its own."""
        return f"{self.side} on {self.input}/{self.row.data}: {self.command.replace(str(HERE), '')}"

    @property
    def out(self) -> str:
        return f"out/{zlib.crc32(self.key.encode()):08x}"


def runs_of(row: Row) -> Iterator[Run]:
    """The short run comes before the long one, whose caches it fills."""
    for size in filter(None, (row.short, row.long)):
        yield from (Run(row, side, size) for side in SIDES[: 2 if row.kaldi else 1])
    if row.short:
        yield Run(row, "first", row.short)


def _has_compiled_since(moment: float) -> bool:
    kernels = Path(os.environ.get("NUMBA_CACHE_DIR", Path(senone.__file__).parent)).rglob("*.nbi")
    models = Path(os.environ["SENONE_CACHE"]).glob("[!.]*")
    return any(path.stat().st_mtime > moment for path in (*kernels, *models) if path.suffix != ".lock")


class Results:
    def __init__(self, bench: Bench, path: Path):
        self.bench, self.path, self._lock = bench, path, Lock()
        self.kept = json.loads(path.read_text()) if path.exists() else {}

    def cost(self, run: Run) -> Cost | None:
        return Cost(*self.kept[run.key], "") if run.key in self.kept else None

    def _once(self, run: Run, core: int) -> Cost:
        root = self.bench.root
        shutil.rmtree(out := root / run.out, ignore_errors=True)
        out.mkdir(parents=True)
        variables = {"in": f"in/{run.input}", "out": str(out), "data": str(out / "data"), "side": run.side}
        if (source := root / variables["in"] / run.row.data).exists():
            shutil.copytree(source, out / "data")
        measure(run.row.before, root, 1, core, variables)
        empty_caches = "export NUMBA_CACHE_DIR=$out/numba SENONE_CACHE=$out/cache; " * (run.side == "first")
        return measure(empty_caches + run.command, root, 1, core, variables)

    def measure(self, run: Run, core: int) -> None:
        began, cost = time.time(), self._once(run, core)
        if run.side != "first" and (cost.cpu_seconds < 1 or (run.side == "senone" and _has_compiled_since(began))):
            cost = min(cost, self._once(run, core), key=lambda each: each.cpu_seconds)
        if not any(row.check and run.key == Run(row, run.side, row.long or "").key for row in ROWS.values()):
            shutil.rmtree(self.bench.root / run.out)
        with self._lock:
            self.kept[run.key] = [round(value, 3) for value in astuple(cost)[:3]]
            write_bytes(self.path, json.dumps(self.kept, indent=0).encode())
        print(f"{run.row.name}, {run.side}, {run.input}: {cost.cpu_seconds:.2f} s", file=sys.stderr, flush=True)

    def check(self, row: Row) -> str:
        ours, theirs = (Run(row, side, row.long or "").out for side in SIDES[:2])
        variables = {"in": f"in/{row.long}", "ours": ours, "theirs": theirs}
        return " ".join(measure(row.check or "", self.bench.root, variables=variables).output.split())


def _figure(value: float) -> str:
    return f"{value:.{3 if value < 0.01 else 2 if value < 1 else 1 if value < 100 else 0}f}"


def _cells(row: Row, results: Results) -> Iterator[str]:
    yield f"`{row.name}`"
    for size, is_long in ((row.long, True), (row.short, False)):
        ours, theirs = (results.cost(Run(row, side, size or "")) for side in SIDES[:2])
        yield material.SIZES[size] if size else ""
        for cost in (ours, theirs):
            more = [_figure(cost.seconds), f"{cost.megabytes:.0f}"] if cost and is_long else []
            yield " / ".join([_figure(cost.cpu_seconds), *more]) if cost else ""
        ratio = theirs.cpu_seconds / ours.cpu_seconds if ours and theirs else None
        target = row.target if is_long else 1
        shown = "" if ratio is None else _figure(ratio) + f" ({target:g})" * (target > 1)
        yield f"**{shown}**" if ratio is not None and ratio < target else shown
    first = results.cost(Run(row, "first", row.short or ""))
    yield _figure(first.cpu_seconds) if first else ""


def table(rows: list[Row], results: Results) -> str:
    head = ["Name", "Long input", "senone", "Kaldi", "Ratio", "Short input", "senone", "Kaldi", "Ratio", "First run"]
    lines = [head, ["---"] * len(head)]
    for title, group in TABLE.items():
        chosen = [list(_cells(row, results)) for row in group if row in rows]
        lines += [[f"*{title}*", *[""] * (len(head) - 1)], *chosen] if chosen else []
    return "".join(f"| {' | '.join(cells)} |\n".replace("  ", " ") for cells in lines)


def _use_scripts(root: Path, checkout: Path) -> None:
    for name in ("steps", "utils"):
        (root / name).unlink(missing_ok=True)
        (root / name).symlink_to((checkout / "egs/wsj/s5" / name).resolve(strict=True))
    (root / "path.sh").write_text("export PATH=$PWD/utils:$PATH LC_ALL=C\n")
    (root / "conf/online_cmvn.conf").touch()
    os.environ["PATH"] += f"{os.pathsep}{root / 'utils'}"


def main() -> None:
    parser = parser_for(__doc__, list(ROWS))
    parser.add_argument("--scratch", type=Path, required=True, help="the folder for inputs and results")
    parser.add_argument("--kaldi", type=Path, help="a checkout of Kaldi, for the rows that run its scripts")
    parser.add_argument("--only", nargs="*", choices=SIDES, default=SIDES, help="measure no other side")
    parser.add_argument("--again", nargs="+", choices=SIDES, default=(), help="forget these sides' results")
    parser.add_argument("--cores", type=int, default=1, help="run so many rows at once, each on its own core")
    parser.add_argument("--check", action="store_true", help="also compare the two sides' outputs")
    parser.add_argument("--write", action="store_true", help="put the table into docs/performance.md")
    options = parser.parse_args()
    rows = [
        ROWS.get(name) or ROWS.get(f"steps {name}") or parser.error(f"no row is named {name}") for name in options.names
    ]
    rows = rows or list(ROWS.values())
    if lacking := set(STEPS.values()) - {STEPS.get(name.removeprefix("steps ")) for name in ROWS}:
        print(f"warning: these steps have no row: {', '.join(sorted(lacking))}", file=sys.stderr)

    bench = Bench(options.shared, options.scratch)
    os.environ.setdefault("SENONE_CACHE", str(bench.root / "cache"))
    if options.kaldi:
        _use_scripts(bench.root, options.kaldi)
    material.make_all(bench)
    results, free, taken, failures = Results(bench, options.scratch / "results.json"), Queue[int](), set(), []
    for core in range(options.cores):
        free.put(core)

    def wanted(run: Run) -> bool:
        can = run.side in options.only and (options.kaldi or run.side != "kaldi" or not run.row.needs_scripts)
        due = (run.key not in results.kept or run.side in options.again) and run.key not in taken
        taken.add(run.key)
        return bool(can and due)

    def work(runs: list[Run]) -> None:
        core = free.get()
        for run in runs:
            try:
                results.measure(run, core)
            except SystemExit as failure:
                failures.append(run.row.name)
                print(failure, file=sys.stderr)
        free.put(core)

    with ThreadPoolExecutor(options.cores) as threads:
        list(threads.map(work, [list(filter(wanted, runs_of(row))) for row in rows]))
    print(processor(), table(rows, results), sep="\n\n")
    if options.write:
        PAGE.write_text(MARKED.sub(lambda _: table(list(ROWS.values()), results), PAGE.read_text()))
    for row in rows if options.check else ():
        if row.check:
            print(f"{row.name}: {results.check(row)}")
    sys.exit(f"failed: {', '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
