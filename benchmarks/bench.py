"""The scratch folder that benchmarks beside Kaldi work in, and the options that they share."""

import argparse
import os
import shutil
import sys
from pathlib import Path

from measure import Cost, measure

HERE = Path(__file__).parent


def parser_for(description: str, names: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--shared", type=Path, default=os.environ.get("SENONE_SHARED", HERE.parents[1] / "shared"))
    return parser


class Bench:
    """A copy of Kaldi's AN4 recipe, with dither off."""

    def __init__(self, shared: Path, scratch: Path):
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        if lacking := [program for program in ("compute-mfcc-feats", "time", "taskset") if not shutil.which(program)]:
            sys.exit(f"needs Kaldi's programs, GNU time and taskset on the PATH, but lacks {', '.join(lacking)}")
        self.corpora, self.root = shared.resolve() / "corpora", scratch.resolve() / "s5"
        if self.root.exists():
            return
        shutil.copytree(shared / "kaldi-made/an4", self.root, copy_function=shutil.copyfile)
        for path in [self.root, *self.root.rglob("*")]:
            path.chmod(0o755)
        for config in [*self.root.glob("conf/mfcc*.conf"), *self.root.glob("exp/**/mfcc*.conf")]:
            config.write_text(config.read_text() + "--dither=0\n")
        (self.root / "shared").symlink_to(shared.resolve())

    def run(self, command: str, cores: int = 1) -> Cost:
        return measure(command, self.root, cores)

    def wer(self, model: str, corpus: Path) -> float:
        scored = self.run(f"senone transcribe {corpus} --model {model} > hyp; senone score {corpus} hyp", 2)
        return float(scored.output.split()[1])
