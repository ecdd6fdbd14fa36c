"""A small synthetic corpus of spoken requests in many voices, with its lexicon and language model."""

import json
import re
from pathlib import Path

import numpy as np
import soundfile
import soxr

from senone.demo import espeak
from senone.io.files import replacing, write_bytes
from senone.io.text import write_lines
from senone.lang.kneser_ney import estimate
from senone.runtime.progress import progress

RATE = 16000
TRAIN_VOICES = (
    *("m1", "m2", "m3", "m5", "m6", "m7", "f1", "f2", "f4", "f5"),
    *("Alex", "Andy", "Annie", "Denis", "Gene", "Lee", "Michael"),
    *("aunty", "belinda", "boris", "iven", "max", "quincy", "steph"),
)
TEST_VOICES = ("m4", "f3", "Mike", "linda")
TRUE_STARTS = "word_starts.json"

_GRAMMAR = {
    "REQUEST": "turn SWITCH ROOM THING|please ACTION ROOM OPENING|set timer for NUMBER UNIT|call NAME DAY"
    "|play some STYLE music|remind NAME about EVENT DAY|dial NUMBER NUMBER NUMBER NUMBER|move NUMBER steps WAY"
    "|show weather near CITY|make ROOM THING COLOUR",
    "SWITCH": "on|off|up|down",
    "ROOM": "kitchen|bedroom|garden|garage|office|upstairs",
    "THING": "light|fan|heater|radio|screen",
    "ACTION": "open|close|lock|check",
    "OPENING": "door|window|gate",
    "NUMBER": "zero|one|two|three|four|five|six|seven|eight|nine",
    "UNIT": "seconds|minutes|hours",
    "NAME": "alice|george|maria|peter|susan|victor",
    "DAY": "today|tomorrow|monday|thursday|sunday",
    "STYLE": "jazz|rock|piano|quiet|french",
    "EVENT": "lunch|football|school|shopping",
    "WAY": "left|right|forward|back",
    "CITY": "london|paris|boston|tokyo",
    "COLOUR": "red|green|blue|yellow|purple",
}
_LM_SENTENCES = 2000


def _sentence(rng: np.random.Generator, symbol: str = "REQUEST") -> list[str]:
    chosen = str(rng.choice(_GRAMMAR[symbol].split("|"))).split()
    return [word for part in chosen for word in (_sentence(rng, part) if part in _GRAMMAR else [part])]


def _record(path: Path, words: list[str], voice: str, rng: np.random.Generator) -> list[float]:
    """Write one utterance with pauses around it and noise under it. Returns when each word starts."""
    speech = espeak.speak(" ".join(words), voice, int(rng.integers(140, 190)), int(rng.integers(35, 65)))
    before, after = (rng.uniform(0.1, 0.3, 2) * RATE).astype(int)
    samples = np.pad(soxr.resample(speech.samples, speech.rate, RATE), (before, after)) * rng.uniform(0.3, 0.8)
    with replacing(path) as temporary:
        soundfile.write(temporary, samples + rng.normal(0, rng.uniform(0.001, 0.004), len(samples)), RATE, format="WAV")
    write_lines(path.with_suffix(".lab"), [" ".join(words)])
    return [round(start + before / RATE, 3) for start in speech.word_starts]


def synthesise(folder: Path, per_voice: int = 14) -> None:
    """Write `train` and `test`, a sub-folder for each voice, `lexicon.txt`, `lm.arpa` and the true word starts."""
    rng = np.random.default_rng(0)
    vocabulary = sorted(set(re.findall(r"[a-z]+", " ".join(_GRAMMAR.values()))))
    write_lines(folder / "lexicon.txt", (" ".join([word, *espeak.pronounce(word)]) for word in vocabulary))
    estimate((_sentence(rng) for _ in range(_LM_SENTENCES)), 2, vocabulary).write(folder / "lm.arpa")
    starts = {}
    with progress("synthesising", len(TRAIN_VOICES + TEST_VOICES)) as advance:
        for voice in TRAIN_VOICES + TEST_VOICES:
            for number in range(1, per_voice + 1):
                path = folder / ("test" if voice in TEST_VOICES else "train") / voice / f"{voice}-{number:02}.wav"
                starts[path.stem] = _record(path, _sentence(rng), voice, rng)
            advance(1)
    write_bytes(folder / TRUE_STARTS, json.dumps(starts).encode())
