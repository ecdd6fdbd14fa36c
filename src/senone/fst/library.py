"""The program that `compaction.compact` runs: `library.py FST` changes the file in place."""

import sys

import kaldifst


def main(path: str) -> None:
    machine = kaldifst.StdVectorFst.read(path)
    kaldifst.connect(machine)
    if not machine.num_states:
        sys.exit("no path can reach its end")
    kaldifst.rmepsilon(machine)
    kaldifst.minimize_encoded(machine)
    if not machine.write(path):
        sys.exit(f"{path} could not be written: is the disk full?")


if __name__ == "__main__":
    main(*sys.argv[1:])
