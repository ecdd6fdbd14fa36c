"""Russian and 8 kHz French from Debian's packages, as in docs/new-language.md: `python benchmarks/languages.py WORK`.

It needs festvox-ru, fortunes-ru, asterisk-core-sounds-fr, asterisk-core-sounds-fr-wav and espeak-ng. The reference for
Russian boundaries is the phone labels that come with the voice, which look like another aligner's output.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

import kaldialign
import numpy as np
from measure import measure, row

from senone.lang.vocabulary import plain_words

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
LABELS = Path("/usr/share/festival/voices/russian/msu_ru_nsh_clunits/lab")
VOICES = {"french": "fr", "russian": "ru"}
SENONE = f"{sys.executable} -m senone"


def festival_phones(words: list[str]) -> list[list[str]]:
    script = "(voice_msu_ru_nsh_clunits)" + "".join(f'(print (cddr (lex.lookup "{word}" nil)))\n' for word in words)
    said = subprocess.run(["festival", "--pipe"], input=script, capture_output=True, text=True, check=True).stdout
    return [re.findall("[a-z]+", line) for line in said.splitlines()]


def boundary_errors(aligned: Path) -> np.ndarray:
    """In ms, at both ends of words. Festival's dictionary tells which of the labelled phones are whose."""
    results = {path.stem: json.loads(path.read_text())["utterances"][0]["words"] for path in aligned.glob("*/*.json")}
    listed = sorted({part for words in results.values() for word in words for part in plain_words(word["text"])})
    phones, errors = dict(zip(listed, festival_phones(listed), strict=True)), []
    for name, words in results.items():
        rows = [line.split() for line in (LABELS / f"{name}.lab").read_text().splitlines()[1:]]
        ends = [float(fields[0]) for fields in rows]
        labels = [(start, end, r[2]) for start, end, r in zip([0, *ends], ends, rows, strict=False) if r[2] != "pau"]
        own = [[phone for part in plain_words(word["text"]) for phone in phones[part]] for word in words]
        pairs = kaldialign.align([phone for word in own for phone in word], [label for *_, label in labels], "")
        places = np.cumsum([bool(label) for _, label in pairs]) - 1
        spans = [labels[at] if label else None for at, (phone, label) in zip(places, pairs, strict=True) if phone]
        for word, said, end in zip(words, own, np.cumsum(list(map(len, own))), strict=True):
            if (first := spans[end - len(said)]) and (last := spans[end - 1]):
                errors += [word["start"] - first[0], word["end"] - last[1]]
    return 1000 * np.abs(errors)


def trial(work: Path, language: str, name: str, options: str) -> None:
    cost = measure(f"{SENONE} train {language}/train --out {language}/{name} {options}", work)
    test = f"{language}/test --model {language}/{name}"
    scored = measure(f"{SENONE} transcribe {test} > hyp; {SENONE} score {language}/test hyp --cer", work).output
    cells = [language, options, f"{cost.cpu_seconds:.0f} CPU s", *re.findall(r"%[WC]ER \S+", scored)]
    if language == "russian":
        measure(f"{SENONE} align {test} --format json --out {language}/{name}_aligned", work)
        errors = boundary_errors(work / language / f"{name}_aligned")
        within = [f"{(errors <= most).mean():.1%} within {most} ms" for most in (20, 50)]
        cells += [f"{len(errors)} boundaries, mean {errors.mean():.1f} ms", *within]
    row(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a scratch folder")
    parser.add_argument("--chain", default="", help="more options for the default recipe, such as --chain='--epochs 3'")
    parser.add_argument("--languages", nargs="+", choices=VOICES, default=VOICES)
    arguments = parser.parse_args()
    (work := arguments.work.resolve()).mkdir(parents=True, exist_ok=True)
    for language in arguments.languages:
        measure(f"{sys.executable} {EXAMPLES}/debian_speech.py {language} {language}", work)
        text = ""
        if language == "russian":
            trial(work, language, "letters", "--recipe gmm")
            measure("cat /usr/share/games/fortunes/ru/*.u8 > sentences.txt", work)
            text = " --lm-text sentences.txt"
        trial(work, language, "letters", f"--recipe gmm{text}")
        words, lexicon = f"{language}/letters/lang/words.txt", f"{language}/lexicon.txt"
        measure(f"{sys.executable} {EXAMPLES}/espeak_lexicon.py {VOICES[language]} {words} > {lexicon}", work)
        trial(work, language, "ipa", f"--recipe gmm --lexicon {lexicon}{text}")
        trial(work, language, "ipa", f"--lexicon {lexicon}{text} {arguments.chain}")


if __name__ == "__main__":
    main()
