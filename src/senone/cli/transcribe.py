import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from senone.cli.common import Channel, Cmd, Config, Flat, Jobs, Scheduler
from senone.cli.listening import listen
from senone.cli.tally import Tally
from senone.cli.vocabulary import decoder_of
from senone.cluster.placing import placed_workers
from senone.corpus.corpus import Recording, Utterance
from senone.corpus.reading import read_inputs
from senone.errors import SenoneError
from senone.io.locks import all_locked
from senone.io.output_folder import OutputFolder
from senone.io.text import write_lines
from senone.recognize.formats import output_path, printed
from senone.recognize.lattice_output import LatticeOutput
from senone.recognize.model import load
from senone.recognize.network_scoring import ScoringOptions
from senone.recognize.results import Transcript
from senone.recognize.runs import transcripts
from senone.recognize.stream import Stream
from senone.recognize.subtitles import Subtitles


def transcribe(
    *inputs: Path,
    model: Path | None = None,
    graph: Path | None = None,
    phrases: Path | None = None,
    add_words: Path | None = None,
    format: Literal["text", "json", "ctm", "srt", "vtt"] = "text",
    out: Path | None = None,
    rescore: Path | None = None,
    lang: Path | None = None,
    lattices: Path | None = None,
    nbest: int = 0,
    mbr: bool = False,
    confidence: bool = False,
    scoring: Annotated[ScoringOptions | None, Flat] = None,
    acoustic_scale: float | None = None,
    insertion_penalty: float | None = None,
    beam: float | None = None,
    lattice_beam: float | None = None,
    max_active: int | None = None,
    channel: Channel = None,
    rate: int | None = None,
    channels: int | None = None,
    pause: float | None = None,
    overwrite: bool = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    cmd: Cmd = None,
    config: Config = None,
) -> None:
    """Turn speech into words, on stdout. Files may be of any length.

    Args:
        inputs: Audio files and corpora, or `-` for live audio on stdin: WAV, or raw 16-bit samples with --rate.
        model: A model made by senone, a Vosk model, or a Kaldi online folder. By default, the built-in English model.
        graph: A folder with HCLG.fst and words.txt, or with HCLr.fst and Gr.fst, in place of the model's own.
        phrases: A file with a phrase on each line. Only those are heard, and other speech is `[unk]`.
        add_words: A file with a word on each line, maybe followed by its phones. They join the vocabulary.
        format: `text` is `utterance-id words...`; `json` is one object on each line, with times; `srt` and `vtt` are
            subtitles.
        out: A folder for subtitles, one file for each recording.
        rescore: A larger language model to choose the words by: an ARPA file, or Kaldi's G.carpa.
        lang: For a model that lacks it, the folder with the lexicon for new words, or the G.fst for rescoring.
        lattices: A folder to store lattices in, in Kaldi's format.
        nbest: List this many of the likeliest sentences: as `utterance-id-1`, `-2` and so on, or in the JSON.
        mbr: Choose the words with the fewest expected errors, rather than the likeliest sentence.
        confidence: Add each word's probability to CTM. JSON always has it.
        acoustic_scale: The inverse of the language model's weight. By default, the model's own.
        insertion_penalty: A cost for each word. By default, the model's own.
        beam: Wider is slower, and more accurate. By default, the model's own.
        lattice_beam: How much worse than the best a path in a lattice may be. By default, the model's own.
        max_active: The most paths to follow at once. By default, the model's own.
        rate: For `-`, the sample rate of raw audio.
        channels: For `-`, how many channels raw audio has. By default, one.
        pause: For `-`, the seconds of silence that end an utterance. By default, the model's own.
        overwrite: Replace files that senone did not write, or that were changed since.
    """
    is_subtitles = format in ("srt", "vtt")
    _refuse(not inputs, "name at least one audio file or corpus")
    _refuse(out and not is_subtitles, f"--out is for subtitles: {format} goes to stdout")
    _refuse(phrases and (lattices or rescore), "--phrases can't go with --lattices or --rescore")
    _refuse(lang and not (rescore or phrases or add_words), "--lang is only for --rescore, --phrases and --add-words")
    _refuse(nbest and format not in ("text", "json"), "--nbest needs --format text or json")
    _refuse(nbest and mbr and format == "text", "text can show --nbest or --mbr, not both: use --format json")
    _refuse(confidence and format not in ("ctm", "json"), "--confidence needs --format ctm or json")
    options = scoring.model_dump(exclude_unset=True) if scoring else {}
    options |= {"acoustic_scale": acoustic_scale, "beam": beam, "lattice_beam": lattice_beam, "max_active": max_active}
    options |= {"rescore": rescore, "insertion_penalty": insertion_penalty, "nbest": nbest, "mbr": mbr}
    options |= {"confidence": confidence or format == "json", "keep_lattices": bool(lattices)}
    if Path("-") in inputs:
        _refuse(len(inputs) > 1 or out or lattices, "`-` must be the only input, without --out or --lattices")
        _refuse(scheduler or cmd, "live audio is heard on this machine, so `-` can't go with --scheduler or --cmd")
        decoder = decoder_of(load(model, graph, lang, **options), add_words, phrases)
        stream = Stream(decoder, rate, channels=1 if channels is None else channels, channel=channel, pause=pause)
        return listen(stream, format, options["confidence"])

    _refuse((rate, channels, pause) != (None, None, None), "--rate, --channels and --pause are only for `-`")
    corpus = read_inputs(inputs, channel)
    recordings = list({utterance.recording.id: utterance.recording for utterance in corpus.utterances}.values())
    _refuse(is_subtitles and not out and len(recordings) > 1, "each recording needs its own subtitles: give --out")
    tally = Tally(corpus.skipped)
    with all_locked(out, lattices), placed_workers(jobs, scheduler, cmd, out or lattices or Path()) as workers:
        on_gpu = options.get("device") == "cuda"
        _refuse(workers.cluster and on_gpu, "--device cuda is for this machine's GPU, not for --scheduler or --cmd")
        planned = (output_path(out, each, f".{format}") for each in recordings) if out else ()
        folder = OutputFolder(out, planned, overwrite) if out else None
        store = lattices and LatticeOutput(lattices, overwrite)
        loaded = load(model, graph, lang, **options)
        results = transcripts(decoder_of(loaded, add_words, phrases), corpus.utterances, workers)
        heard = tally.successes(store.storing(loaded, results) if store else results)
        if is_subtitles:
            _subtitle(heard, recordings, format, folder)
        else:
            sys.stdout.writelines(printed(format, heard))
    return tally.report("transcribed")


def _refuse(fault: object, message: str) -> None:
    if fault:
        raise SenoneError(message)


def _subtitle(
    heard: Iterable[tuple[Utterance, Transcript]], recordings: list[Recording], format: str, folder: OutputFolder | None
) -> None:
    subtitles = Subtitles(format)
    for utterance, transcript in heard:
        subtitles.add(utterance, transcript)
    for recording in filter(subtitles.__contains__, recordings):
        if folder is None:
            sys.stdout.writelines(f"{line}\n" for line in subtitles.lines(recording))
            continue
        with folder:
            write_lines(output_path(folder.folder, recording, f".{format}"), subtitles.lines(recording))
