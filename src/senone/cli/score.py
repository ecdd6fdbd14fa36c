from collections import defaultdict
from pathlib import Path

from senone.corpus.data_dir import read_texts
from senone.corpus.reading import read_references
from senone.errors import SenoneError, some
from senone.io.text import split_words
from senone.lang.vocabulary import plain_words
from senone.lattice.wer import Errors, aligned_rows
from senone.runtime.progress import log


def score(
    reference: Path,
    /,
    *hypotheses: Path,
    details: bool = False,
    per_speaker: bool = False,
    cer: bool = False,
    exact: bool = False,
) -> None:
    """Count the errors of hypotheses against references. An utterance with no hypothesis counts as deleted.

    Args:
        reference: A corpus, or a file of `utterance-id words...` lines.
        hypotheses: Files of such lines.
        details: Show each wrong utterance, word against word.
        per_speaker: Show each speaker's figures.
        cer: Show the character error rate too, with spaces left out.
        exact: Count differences of case and punctuation as errors, as Kaldi's compute-wer does.
    """
    if not hypotheses:
        raise SenoneError("name a file of hypotheses after the reference")
    (references, speakers), words_of = read_references(reference), split_words if exact else plain_words
    for path in hypotheses:
        heard = read_texts(path)
        if not references.keys() & heard.keys():
            raise SenoneError(f"has none of the utterances of {reference}: each line must start with an id", path)
        if extra := [key for key in heard if key not in references]:
            log.warning("%s: %d utterances have no reference, and are left out: %s", path, len(extra), some(extra))
        if missing := [key for key in references if key not in heard]:
            log.warning(
                "%s: %d utterances have no hypothesis, and count as deleted: %s",
                path,
                len(missing),
                some(missing),
            )

        by_speaker, characters, shown = defaultdict[str, Errors](Errors), Errors(), []
        for key in sorted(references):
            said, guessed = words_of(references[key]), words_of(heard.get(key, ""))
            by_speaker[speakers.get(key, key)] += Errors.between(said, guessed)
            if cer:
                characters += Errors.between(list("".join(said)), list("".join(guessed)))
            if details and said != guessed:
                shown += [f"{key} {name:3} {row}" for name, row in aligned_rows(said, guessed).items()]
        total = sum(by_speaker.values(), Errors())
        lines = [total.line() + (f" {path}" if len(hypotheses) > 1 else ""), total.sentence_line()]
        lines += [characters.line("CER")] if cer else []
        lines += [f"{name} {errors.line()}" for name, errors in sorted(by_speaker.items()) if per_speaker]
        print("\n".join(lines + shown))
