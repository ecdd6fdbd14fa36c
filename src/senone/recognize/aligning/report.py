"""What a run tells its user beside the alignments: a page to check them on, and the words that were guessed."""

from pathlib import Path
from typing import get_args

from senone.errors import some
from senone.io.output_folder import OutputFolder
from senone.io.text import write_lines
from senone.recognize.aligner import Aligned, Aligner
from senone.recognize.aligning.page import CheckingPage
from senone.recognize.results import Mark, Transcript
from senone.runtime.progress import log

PAGE, UNKNOWN_WORDS = "check.html", "unknown_words.txt"


class Report:
    def __init__(self, folder: Path, lexicon: Path | None, overwrite: bool):
        """A list of unknown words that has come back as the `lexicon` is the user's now, and is left alone."""
        listing = folder / UNKNOWN_WORDS
        self._listing = None if lexicon and listing.exists() and listing.samefile(lexicon) else listing
        self._folder = OutputFolder(folder, filter(None, [folder / PAGE, self._listing]), overwrite)
        self._page, self._marked = CheckingPage(folder / PAGE), list[str]()

    def add(self, aligned: Aligned) -> None:
        self._page.add(aligned)
        if isinstance(aligned.transcript, Transcript) and aligned.transcript.mismatches:
            self._marked.append(aligned.utterance.id)

    def write(self, aligner: Aligner, skipped: dict[str, str]) -> None:
        page, counts = self._folder.folder / PAGE, self._page.counts
        with self._folder as folder:
            self._page.write(skipped)
            if self._listing and aligner.unknown_words:
                write_lines(self._listing, (f"{word}\t{' '.join(phones)}" for word, phones in aligner.guesses()))
            elif self._listing:
                folder.discard(self._listing)
        aligner.report_unknown_words(self._listing)
        if self._marked:
            kinds = ", ".join(f"{counts[kind]} {kind}" for kind in get_args(Mark) if counts[kind])
            log.warning("speech and text differ in some places (%s), in %s: see %s", kinds, some(self._marked, 5), page)
