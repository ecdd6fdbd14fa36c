"""Endpointing: ending an utterance where its speaker has stopped, by Kaldi's five rules."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from senone.errors import SenoneError
from senone.gmm.mixtures import Mixtures
from senone.hmm.transitions import TransitionModel
from senone.options import Numbers, Options, Setting
from senone.search.search import Search

TICK_SECONDS = 0.18
"""How often whatever depends on the search so far is brought up to date."""

MOST_SECONDS = 600

_PREFIX = "endpoint."


class Rule(Options):
    """It fires when all of its conditions hold. Times are in seconds."""

    must_contain_nonsilence: bool = True
    min_trailing_silence: float = Field(0, ge=0)
    max_relative_cost: float = Field(math.inf, allow_inf_nan=True)
    """How much worse a path that can end here may be than the best."""
    min_utterance_length: float = Field(0, ge=0)


class EndpointOptions(Options):
    silence_phones: Annotated[tuple[int, ...], Numbers] = ()
    rule1: Rule = Rule(must_contain_nonsilence=False, min_trailing_silence=5)
    rule2: Rule = Rule(min_trailing_silence=0.5, max_relative_cost=2)
    rule3: Rule = Rule(min_trailing_silence=1, max_relative_cost=8)
    rule4: Rule = Rule(min_trailing_silence=2)
    rule5: Rule = Rule(must_contain_nonsilence=False, min_utterance_length=20)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Setting]) -> Self:
        """From those such as `endpoint.rule2.min_trailing_silence`."""
        own = {name.removeprefix(_PREFIX): value for name, value in settings.items() if name.startswith(_PREFIX)}
        rules = {}
        for name, rule in cls().named_rules().items():
            changes = {key.partition(".")[2]: own.pop(key) for key in list(own) if key.startswith(f"{name}.")}
            rules[name] = rule.but(**changes)
        return cls.checked(own | rules)

    def named_rules(self) -> dict[str, Rule]:
        return {name: value for name, value in self if isinstance(value, Rule)}

    def adjusted(self, pause: float | None = None, timeout: float | None = None, longest: float | None = None) -> Self:
        """With other times for rule 2, which rules 3 and 4 follow at their distance, for rule 1 and for rule 5."""
        rules = self.named_rules()
        for name, seconds in (("pause", pause), ("timeout", timeout), ("longest", longest)):
            if seconds is not None and not (isinstance(seconds, Real) and 0 < seconds <= MOST_SECONDS):
                raise SenoneError(f"{name} must be more than 0 and at most {MOST_SECONDS} seconds, not {seconds!r}")
        for name in ("rule2", "rule3", "rule4") if pause else ():
            later = max(0, rules[name].min_trailing_silence - self.rule2.min_trailing_silence)
            rules[name] = rules[name].but(min_trailing_silence=(pause or 0) + later)
        if timeout or pause:  # rule 1 ends speech too, so it must not come before the others
            least = max(self.rule1.min_trailing_silence, rules["rule4"].min_trailing_silence)
            rules["rule1"] = self.rule1.but(min_trailing_silence=timeout or least)
        if longest:
            rules["rule5"] = self.rule5.but(min_utterance_length=longest)
        return self.but(**rules)

    def patient_rules(self) -> list[Rule]:
        """A rule on length alone waits as long again for a gap between words."""
        rules = []
        for rule in self.named_rules().values():
            if rule.min_trailing_silence:
                rules.append(rule)
            else:
                rules += [
                    rule.but(min_trailing_silence=0.1),
                    rule.but(min_utterance_length=2 * rule.min_utterance_length),
                ]
        return rules


class Endpointer:
    """Stands in for a search. At each endpoint it calls `ended` with the utterance's first frame, then restarts it.

    Without `ended`, it leaves the search as it is at the first endpoint.
    """

    def __init__(
        self,
        search: Search,
        rules: list[Rule],
        model: TransitionModel,
        silence_phones: Sequence[int],
        frame_seconds: float,
        ended: Callable[[int], None] | None = None,
    ):
        self._search, self.rules, self._model, self._ended = search, rules, model, ended
        self.is_silence, self._pause_pdfs = np.isin(model.phone, silence_phones), np.empty(0, np.int32)
        self._seconds, self._tick = frame_seconds, max(1, round(TICK_SECONDS / frame_seconds))
        self._first, self._listening = 0, True

    @property
    def num_frames(self) -> int:
        return self._first + self._search.num_frames

    def recent_alignment(self, frames: int) -> np.ndarray:
        return self._search.recent_alignment(frames)

    def advance(self, block: np.ndarray, mixtures: Mixtures | None = None) -> None:
        while len(block) and self._listening:
            count = self._tick - self.num_frames % self._tick
            self._search.advance(block[:count] if mixtures else self._with_pause_tied(block[:count]), mixtures)
            block = block[count:]
            if self.num_frames % self._tick == 0 and self._is_endpoint():
                self.finish()

    def finish(self) -> None:
        self._listening = self._ended is not None
        if self._ended and self._search.num_frames:
            self._ended(self._first)
            last = self._search.recent_alignment(1)
            self._pause_pdfs = np.unique(
                self._model.pdf[np.isin(self._model.phone, self._model.phone[last]) & self.is_silence]
            )
            self._first = self.num_frames
            self._search.restart()

    def _with_pause_tied(self, scores: np.ndarray) -> np.ndarray:
        """A network goes on scoring a pause as one after a word, but a new search wants one that starts an utterance.

        It would sooner put in a word than pay for that, so all pdfs of the pause count as its best until it ends.
        """
        if len(self._pause_pdfs):
            scores = scores.copy()
            scores[:, self._pause_pdfs] = scores[:, self._pause_pdfs].max(axis=1, keepdims=True)
        return scores

    def _is_endpoint(self) -> bool:
        search, longest = self._search, max(rule.min_trailing_silence for rule in self.rules)
        frames = min(search.num_frames, int(longest / self._seconds) + 2)
        if (pause := search.trailing_pause(self.is_silence, frames)) is None or not frames:
            return True
        self._pause_pdfs = self._pause_pdfs if pause == frames else self._pause_pdfs[:0]
        return any(
            (pause < search.num_frames or not rule.must_contain_nonsilence)
            and pause * self._seconds >= rule.min_trailing_silence
            and search.num_frames * self._seconds >= rule.min_utterance_length
            and (rule.max_relative_cost == math.inf or search.final_cost() <= rule.max_relative_cost)
            for rule in self.rules
        )
