"""The demo from start to end."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from senone.corpus.reading import read_corpus
from senone.demo import espeak
from senone.demo.corpus import TEST_VOICES, TRUE_STARTS, synthesise
from senone.errors import SenoneError, require_extra
from senone.io.files import write_bytes
from senone.io.text import write_lines
from senone.lattice.wer import Errors
from senone.recognize.alignment_files import AlignmentFiles
from senone.recognize.model import load
from senone.recognize.results import Transcript
from senone.recognize.runs import transcripts
from senone.runtime.progress import log
from senone.runtime.workers import local_workers
from senone.training.recipes import train

SENTENCE = "It was 12 o'clock, and Mr. Smith had not yet come home."

_VOICE = "f3", 160, 50  # of eSpeak's voices, one that a model of real speech understands well
_MARKER = ".senone-demo"
_EPOCHS = 20
_CLOSE = 0.05  # seconds


class DemoResult(NamedTuple):
    errors: Errors
    close_starts: float
    num_voices: int
    sample: Path


class FirstLook(NamedTuple):
    clip: Path
    heard: Transcript
    aligned: Transcript


def claim_demo_folder(out: Path) -> None:
    require_extra("demo", "the demo", "torch", "espeakng_loader")
    if out.exists() and not (out / _MARKER).exists() and (out.is_file() or any(out.iterdir())):
        raise SenoneError("holds something other than an earlier demo: name another folder with --out", out)
    write_bytes(out / _MARKER, b"")


def try_built_in_model(out: Path) -> FirstLook:
    model, clip = load(), out / "sentence.wav"
    speech = espeak.speak(SENTENCE, *_VOICE)
    samples = np.pad(speech.samples / 2, speech.rate // 4)
    soundfile.write(clip, samples + np.random.default_rng(0).normal(0, 0.001, len(samples)), speech.rate)
    write_lines(clip.with_suffix(".lab"), [SENTENCE])
    return FirstLook(clip, model.transcribe(clip), model.align(clip, SENTENCE))


def run_demo(out: Path, jobs: int | None = None) -> DemoResult:
    corpus = out / "corpus"
    if not (corpus / TRUE_STARTS).exists():
        log.info("synthesising speech with eSpeak NG")
        synthesise(corpus)
    lexicon, lm = corpus / "lexicon.txt", corpus / "lm.arpa"
    model = train(corpus / "train", out / "model", lexicon=lexicon, lm=lm, jobs=jobs, epochs=_EPOCHS)

    utterances = read_corpus(corpus / "test").utterances
    truth = json.loads((corpus / TRUE_STARTS).read_bytes())
    offsets: list[float] = []
    with local_workers(jobs) as workers, AlignmentFiles(out / "aligned", utterances, "textgrid") as files:
        results = transcripts(model.decoder, utterances, workers)
        heard = {utterance.id: found.text for utterance, found, _ in results if isinstance(found, Transcript)}
        for utterance, aligned, *_ in model.aligner.run(utterances, workers):
            if isinstance(aligned, Transcript):
                files.add(utterance, aligned)
                pairs = zip(aligned.words, truth[utterance.id], strict=False)
                offsets += [abs(word.start - start) for word, start in pairs]
    write_lines(out / "hyp.txt", (f"{name} {text}" for name, text in heard.items()))
    errors = sum((Errors.between((u.text or "").split(), heard.get(u.id, "").split()) for u in utterances), Errors())
    close = sum(offset <= _CLOSE for offset in offsets) / errors.length
    return DemoResult(errors, close, len(TEST_VOICES), Path(utterances[0].recording.source.location.source))
