"""Train the built-in English model on libri5, and pack it into src/senone/english."""

import argparse
from pathlib import Path

import senone
from senone.recognize.layout import BUILT_IN
from senone.runtime.progress import report_to_stderr
from senone.training.packing import PackOptions, pack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libri5", type=Path, help="holds train, lexicon.txt, trigram.arpa.gz and lm-text.txt.xz")
    parser.add_argument("--model", type=Path, default=Path("exp/english"), help="where the whole model is trained")
    parser.add_argument("--pack-only", action="store_true", help="--model is trained already")
    given = parser.parse_args()
    corpus = given.libri5
    try:
        if not given.pack_only:
            senone.train(corpus / "train", given.model, lexicon=corpus / "lexicon.txt", lm=corpus / "trigram.arpa.gz")
        with report_to_stderr():
            pack(given.model, corpus / "lm-text.txt.xz", BUILT_IN, PackOptions(), overwrite=True)
    except senone.SenoneError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
