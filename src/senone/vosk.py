"""Vosk's Python interface. Its programs run after `from senone.vosk import Model, KaldiRecognizer`."""

import json
import logging
import os
from enum import Enum
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from senone.errors import SenoneError
from senone.io.files import StrPath
from senone.recognize.formats import check_times
from senone.recognize.model import load
from senone.recognize.stream import Segment, live_acoustics
from senone.recognize.subtitles import Cue, cue_lines
from senone.recognize.vosk_results import final_json, nlsml, partial_json
from senone.runtime.progress import log

_NO_SPEAKERS = "Vosk's speaker models are not supported"


def SetLogLevel(level: int) -> None:
    log.setLevel(logging.INFO if level >= 0 else logging.WARNING if level == -1 else logging.ERROR)


def GpuInit() -> None:
    """There is nothing to prepare: recognition runs on the CPU."""


GpuThreadInit = GpuInit


class Model:
    """A folder, the built-in model for English, or one that Vosk has downloaded. senone downloads nothing."""

    def __init__(self, model_path: StrPath | None = None, model_name: str | None = None, lang: str | None = None):
        if model_path is None and (model_name or (lang or "en").lower() not in ("en", "en-us")):
            model_path = _downloaded(model_name, lang)
        self.model = load(model_path)
        """senone's own, which has `add_words`."""
        live_acoustics(self.model.decoder)

    def vosk_model_find_word(self, word: str) -> int:
        return self.model.decoder.graph.words.ids.get(word, -1)


def _downloaded(name: str | None, lang: str | None) -> Path:
    homes = os.environ.get("VOSK_MODEL_PATH"), "/usr/share/vosk", "~/AppData/Local/vosk", "~/.cache/vosk"
    for folder in (Path(home).expanduser() for home in homes if home):
        for path in sorted(filter(Path.is_dir, folder.glob("*"))):
            if path.name == name if name else path.name.startswith((f"vosk-model-{lang}", f"vosk-model-small-{lang}")):
                return path
    raise SenoneError(f"there is no model for {name or lang!r} here, and senone downloads none: give a model's folder")


class SpkModel:
    def __init__(self, model_path: StrPath):
        raise SenoneError(_NO_SPEAKERS)


class EndpointerMode(Enum):
    DEFAULT, SHORT, LONG, VERY_LONG = range(4)


class KaldiRecognizer:
    def __init__(self, model: Model, sample_rate: float, grammar: str | None = None):
        self._model, self._stream = model.model, model.model.stream(sample_rate)
        self._unread: list[Segment] = []
        self._nbest, self._words, self._partial_words, self._nlsml = 0, False, False, False
        self._at_endpoint = False
        if grammar is not None:
            self.SetGrammar(grammar)

    def SetMaxAlternatives(self, max_alternatives: int) -> None:
        self._stream.set_nbest(max_alternatives)
        self._nbest = int(max_alternatives)

    def SetWords(self, enable_words: bool) -> None:
        self._words = bool(enable_words)

    def SetPartialWords(self, enable_partial_words: bool) -> None:
        self._partial_words = bool(enable_partial_words)

    def SetNLSML(self, enable_nlsml: bool) -> None:
        self._nlsml = bool(enable_nlsml)

    def SetEndpointerMode(self, mode: EndpointerMode) -> None:
        scale = (1, 0.75, 1.5, 4)[EndpointerMode(mode).value]
        self._stream.set_endpointing(pause=scale * self._model.decoder.endpoints.rule2.min_trailing_silence)

    def SetEndpointerDelays(self, t_start_max: float, t_end: float, t_max: float) -> None:
        self._stream.set_endpointing(pause=t_end, timeout=t_start_max, longest=t_max)

    def SetSpkModel(self, spk_model: SpkModel) -> None:
        raise SenoneError(_NO_SPEAKERS)

    def SetGrammar(self, grammar: str) -> None:
        """A JSON list of phrases, whose words may come in any order. `[]` brings back the model's own graph."""
        try:
            phrases = json.loads(grammar)
        except (ValueError, TypeError) as error:
            raise SenoneError(f"a grammar is a JSON list of strings: {error}") from None
        self._stream.set_phrases(None if phrases == [] else phrases, any_order=True)
        self._unread += (segment for segment in self._stream.results() if segment.words)

    def AcceptWaveform(self, data: Any) -> int:
        """1 if an utterance has ended and no other has begun, so that `Result` has all that was said."""
        ended = self._stream.push(data if isinstance(data, np.ndarray) else memoryview(data))
        self._unread += (segment for segment in ended if segment.words)
        self._at_endpoint = bool(ended or self._unread) and not self._stream.partial_text()
        return int(self._at_endpoint)

    def Result(self) -> str:
        """Away from an endpoint, it makes one."""
        return self._formatted(self._taken())

    def FinalResult(self) -> str:
        self._at_endpoint = False
        return self.Result()

    def PartialResult(self) -> str:
        if not self._partial_words:
            texts = *(segment.text for segment in self._unread), self._stream.partial_text()
            return partial_json(" ".join(filter(None, texts)))
        segments = *self._unread, self._stream.partial(confidence=True)
        words = [word for segment in segments for word in check_times(segment).words]
        return partial_json(" ".join(word.text for word in words), words)

    def Reset(self) -> None:
        self._taken()

    def SrtResult(self, stream: BinaryIO, words_per_line: int = 7) -> str:
        segments = [segment for data in iter(lambda: stream.read(4000), b"") for segment in self._stream.push(data)]
        lines = (
            check_times(segment).words[first : first + words_per_line]
            for segment in segments + self._stream.finish()
            for first in range(0, len(segment.words), words_per_line)
        )
        cues = (Cue(line[0].start, line[-1].end, " ".join(word.text for word in line)) for line in lines)
        return "".join(f"{line}\n" for line in cue_lines(cues, is_vtt=False))

    def _taken(self) -> list[Segment]:
        segments = self._unread + ([] if self._at_endpoint else self._stream.finish())
        self._unread, self._at_endpoint = [], False
        return segments

    def _formatted(self, segments: list[Segment]) -> str:
        if self._nlsml and self._nbest:
            return nlsml(segments, self._nbest)
        return final_json(segments, self._words, self._nbest)


class BatchModel(Model):
    def Wait(self) -> None:
        """There is nothing to wait for: a `BatchRecognizer` does its work as the audio comes."""


class BatchRecognizer:
    def __init__(self, model: Model, sample_rate: float):
        self._stream, self._unread = model.model.stream(sample_rate), list[Segment]()

    def AcceptWaveform(self, data: bytes) -> None:
        self._unread += self._stream.push(data)

    def FinishStream(self) -> None:
        self._unread += self._stream.finish()

    def Result(self) -> str:
        return final_json([self._unread.pop(0)], words=True, nbest=0) if self._unread else ""

    def GetPendingChunks(self) -> int:
        return 0
