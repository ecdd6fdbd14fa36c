"""The program that `algorithms` runs: `library.py FST ALGORITHM...` changes the file in place."""

import sys
from functools import partial

import kaldifst

_ALGORITHMS = {
    "determinize": partial(kaldifst.determinize_star, use_log=True),
    "minimize": kaldifst.minimize_encoded,
    "remove_epsilons": kaldifst.rmepsilon,
}


def main(path: str, *algorithms: str) -> None:
    machine = kaldifst.StdVectorFst.read(path)
    kaldifst.connect(machine)
    if not machine.num_states:
        sys.exit("no word sequence can reach its end")
    for name in algorithms:
        try:
            _ALGORITHMS[name](machine)
        except RuntimeError:
            sys.exit("it can't be determinised, so it lacks disambiguation symbols")
    if not machine.write(path):
        sys.exit(f"{path} could not be written: is the disk full?")


if __name__ == "__main__":
    main(*sys.argv[1:])
