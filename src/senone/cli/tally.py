"""Counting what a command did, and reporting what it could not do."""

from collections.abc import Iterable, Iterator

from senone.corpus.corpus import Utterance, report_skipped
from senone.errors import SenoneError, UtteranceError, counted
from senone.recognize.results import Transcript
from senone.recognize.runs import Result
from senone.runtime.progress import log


class Tally:
    """Passes on the results that succeeded, and keeps the reasons for the rest."""

    def __init__(self, skipped: dict[str, str]):
        self.done, self.skipped, self._last = 0, dict(skipped), ""

    def successes(self, results: Iterable[Result]) -> Iterator[tuple[Utterance, Transcript]]:
        for utterance, transcript, _ in results:
            self.count(utterance, transcript)
            if isinstance(transcript, Transcript):
                yield utterance, transcript

    def count(self, utterance: Utterance, outcome: Transcript | UtteranceError) -> None:
        if isinstance(outcome, Transcript):
            if utterance.id != self._last:  # the parts of a long one count once
                self.done += 1
            self._last = utterance.id
        elif utterance.id == self._last:
            log.warning("skipped a part of %s, at %.0f s: %s", utterance.id, utterance.start, outcome)
        else:
            self.skipped[utterance.id] = str(outcome)

    def report(self, verb: str) -> None:
        """It is an error only if nothing at all was done."""
        if not self.done and len(self.skipped) == 1:
            raise SenoneError(": ".join(*self.skipped.items()))
        report_skipped(self.skipped)
        if not self.done:
            raise SenoneError(f"none of the {len(self.skipped)} utterances could be {verb}")
        if self.skipped:
            skipped = counted(len(self.skipped), "was skipped", "were skipped")
            log.warning("%s %d of %d utterances; %s", verb, self.done, self.done + len(self.skipped), skipped)
        elif self.done > 1:
            log.info("%s %d utterances", verb, self.done)
