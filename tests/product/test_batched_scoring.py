"""What `--device cuda` runs, on whichever device there is."""

import numpy as np
import pytest
import torch
from live import RATE, requests

from senone import load
from senone.io.audio import Audio
from senone.recognize import parts
from senone.recognize.acoustics import Job


class Scores(list):
    advance = list.extend

    @classmethod
    def of(cls, scorer, duration):
        scores = cls()
        scorer(scores)
        return np.array(scores)


@pytest.mark.parametrize("mode", ["online", "looped"])
def test_ivectors_fade_as_on_the_processor(chain_model, speech, monkeypatch, mode):
    def scores(device, memory):
        monkeypatch.setattr(parts, "_MEMORY_SECONDS", memory)
        acoustics = load(chain_model, mode=mode, device=device).decoder.acoustics
        return next(acoustics.run([(lambda: audio, Job(Scores.of, None))]))

    monkeypatch.setattr(parts, "chosen_device", lambda wish: "cuda" if torch.cuda.is_available() else "cpu")
    audio = Audio(np.resize(requests(speech), 14 * RATE).astype("f4"), RATE)
    faded = scores("cpu", 1)
    assert np.abs(scores("cuda", 1) - faded).max() < 0.1 * np.abs(scores("cpu", np.inf) - faded).max()
