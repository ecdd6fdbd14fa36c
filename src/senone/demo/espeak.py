"""Speech, pronunciations and true word and phone times from eSpeak NG's library."""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from senone.errors import SenoneError

_SYNCHRONOUS, _PHONEME_EVENTS, _DONT_EXIT, _UTF8 = 2, 1, 0x8000, 1
_RATE, _PITCH = 1, 3
_LIST_END, _WORD, _PHONEME = 0, 1, 7
_SEPARATED = ord("|") << 8


class _Event(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("type", "identifier", "text_position", "length", "milliseconds", "sample")),
        ("user_data", ctypes.c_void_p),
        ("id", ctypes.c_char * 8),
    )


_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.POINTER(_Event))


class Speech(NamedTuple):
    samples: np.ndarray
    """Floats within ±1."""
    rate: int
    word_starts: list[float]
    phones: list[tuple[float, int, str]]
    """The start of each, how many words have begun by then, and its name. Those of pauses begin with `_`."""


@cache
def _library() -> tuple[Any, int]:
    import espeakng_loader

    library = ctypes.CDLL(espeakng_loader.get_library_path())
    library.espeak_TextToPhonemes.restype = ctypes.c_char_p
    data = espeakng_loader.get_data_path().encode()
    rate = library.espeak_Initialize(_SYNCHRONOUS, 0, data, _PHONEME_EVENTS | _DONT_EXIT)
    if rate <= 0:
        raise SenoneError("eSpeak NG could not find its data", espeakng_loader.get_data_path())
    return library, rate


def _use_voice(variant: str = "") -> Any:
    library, _ = _library()
    if library.espeak_SetVoiceByName(f"en-us+{variant}".rstrip("+").encode()):
        raise SenoneError(f"eSpeak NG lacks the voice en-us {variant}")
    return library


def pronounce(word: str) -> list[str]:
    """In eSpeak's own names for phonemes, without stress."""
    text = ctypes.c_char_p(word.encode())
    phonemes = _use_voice().espeak_TextToPhonemes(ctypes.byref(text), _UTF8, _SEPARATED).decode()
    return [name for phoneme in phonemes.split("|") if (name := phoneme.strip("',%= ")) and name[0] not in "_;"]


def speak(text: str, variant: str, words_per_minute: int, pitch: int) -> Speech:
    library, blocks, starts, phones = _use_voice(variant), [], [], []

    @_Callback
    def collect(samples: Any, count: int, events: Any) -> int:
        if count > 0:
            blocks.append(np.ctypeslib.as_array(samples, [count]).copy())
        for event in events:
            if event.type == _LIST_END:
                break
            if event.type == _WORD:
                starts.append(event.milliseconds / 1000)
            if event.type == _PHONEME:
                phones.append((event.sample / _library()[1], len(starts), event.id.decode()))
        return 0

    library.espeak_SetSynthCallback(collect)
    library.espeak_SetParameter(_RATE, words_per_minute, 0)
    library.espeak_SetParameter(_PITCH, pitch, 0)
    library.espeak_Synth(text.encode(), ctypes.c_size_t(len(text.encode()) + 1), 0, 0, 0, _UTF8, None, None)
    return Speech(np.concatenate(blocks) / 32768, _library()[1], starts, phones)
