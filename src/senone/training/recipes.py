"""`senone.train`: a recipe's stages, and the model folder that they end in."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import Field

from senone import __version__
from senone.corpus.reading import read_corpus
from senone.errors import SenoneError, require_extra, some
from senone.io.files import StrPath, copy, write_bytes
from senone.options import write_config
from senone.recognize.layout import DESCRIPTION, FORMAT, read_description
from senone.recognize.model import Model, load
from senone.runtime.progress import log, report_to_stderr
from senone.runtime.workers import local_workers
from senone.training.chain_options import ChainOptions
from senone.training.chain_recipe import SUBSAMPLING, ChainRecipe
from senone.training.gmm_recipe import copy_gmm, gmm_ladder
from senone.training.run import Run
from senone.training.tuning import choose_acoustic_scale
from senone.training.workspace import Output, Workspace

Recipe = Literal["chain-lstm", "gmm"]

WORK = "work"
_DECODING = {"min_active": 200, "max_active": 7000, "beam": 15, "lattice_beam": 6}


class TrainOptions(ChainOptions):
    recipe: Recipe = "chain-lstm"
    epochs: int | None = Field(None, ge=1)
    """Passes over the data. By default there are more for less data."""
    width: int | None = Field(None, ge=16, le=8192)
    """Of the network's hidden layers. By default it grows with the data."""


def _gmm(run: Run, options: TrainOptions) -> Output:
    gmm = gmm_ladder(run)

    def assemble(model: Path) -> None:
        copy_gmm(gmm, model / "am")
        run.mfcc.write(model / "conf" / "mfcc.conf", always=["sample_frequency"])

    return _finish(run, assemble, {"acoustic_scale": 0.07}, run.graph(gmm, self_loop_scale=0.1), gmm)


def _chain_lstm(run: Run, options: TrainOptions) -> Output:
    gmm = gmm_ladder(run)
    chain = ChainRecipe(run, gmm, ChainOptions.among(dict(options)), options.epochs, options.width)

    def assemble(model: Path) -> None:
        chain.assemble(model)
        copy_gmm(gmm, model / "align")
        run.mfcc.write(model / "align" / "mfcc.conf", always=["sample_frequency"])

    decoding = {"acoustic_scale": 1.0, "frame_subsampling_factor": SUBSAMPLING}
    return _finish(run, assemble, decoding, run.graph(chain.tree, self_loop_scale=1), gmm, chain.network, chain.extractor)


_RECIPES: dict[str, Callable[[Run, TrainOptions], Output]] = {"gmm": _gmm, "chain-lstm": _chain_lstm}


def _finish(run: Run, assemble: Callable[[Path], None], decoding: dict[str, Any], graph: Output, *parts: Output) -> Output:
    """The last stage: a whole model, with its LM weight chosen on the held-out utterances."""

    def build(model: Path) -> None:
        assemble(model)
        copy(graph.folder, model / "graph")
        copy(run.lang_stage.folder, model / "lang")
        silence = {"endpoint.silence_phones": ":".join(map(str, run.lang.phone_list("silence")))}
        write_config(model / "conf" / "model.conf", _DECODING | decoding | silence)
        scale, errors = choose_acoustic_scale(model, run.held_out, run.workers)
        write_config(model / "conf" / "model.conf", _DECODING | decoding | {"acoustic_scale": scale} | silence)
        write_bytes(model / "held_out.txt", f"{errors.line()}\n".encode())

    return run.stage("model", build, graph, *parts, run.data_key, decoding, [utterance.id for utterance in run.held_out])


def _claim(out: Path, overwrite: bool) -> None:
    """Make `out` a model's folder, unless it holds something else."""
    if out.exists() and not out.is_dir():
        raise SenoneError("is a file, but a model is a folder", out)
    if not read_description(out):
        present = sorted(path.name for path in out.iterdir() if not path.name.startswith(".")) if out.exists() else []
        if present and not overwrite:
            raise SenoneError(f"holds something other than a senone model ({some(present, 3)}): name another folder, or pass --overwrite", out)
        _describe(out, {"complete": False})


def _describe(out: Path, description: dict[str, Any]) -> None:
    write_bytes(out / DESCRIPTION, json.dumps({"format": FORMAT, "senone": __version__} | description, indent=2).encode() + b"\n")


def _publish(model: Output, out: Path, description: dict[str, Any]) -> None:
    """While files are being replaced, the model is marked as unfinished. Only files that senone put there go."""
    files = sorted(path.relative_to(model.folder).as_posix() for path in model.folder.rglob("[!.]*") if path.is_file())
    old = [name for name in read_description(out).get("files", []) if (out / name).resolve().is_relative_to(out.resolve())]
    _describe(out, {"complete": False, "files": sorted({*old, *files})})
    for name in set(old) - set(files):
        (out / name).unlink(missing_ok=True)
    copy(model.folder, out)
    _describe(out, {"complete": True} | description | {"files": files})


def train(
    corpus: StrPath,
    out: StrPath,
    *,
    lexicon: StrPath | None = None,
    lm: StrPath | None = None,
    lm_text: StrPath | None = None,
    channel: int | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> Model:
    """Train a model on `corpus`, save it in the folder `out`, and return it.

    Without a `lexicon`, words are spelled by their letters. Without an ARPA file `lm` or a file of sentences
    `lm_text`, the language model is made from the transcripts. `options` are `recipe` and those of its stages.
    Finished stages are kept in `out/work`: a second call does only what has changed or was cut short.
    """
    chosen, folder = TrainOptions.checked(options), Path(out)
    if lm and lm_text:
        raise SenoneError("give --lm or --lm-text, not both")
    if chosen.recipe != "gmm":
        require_extra("train", f"the {chosen.recipe} recipe", "torch")
    elif idle := [name for name in options if name != "recipe" and getattr(chosen, name) != getattr(TrainOptions(), name)]:
        raise SenoneError(f"the gmm recipe trains no network, so it has no use for {some(idle)}")
    transcribed = read_corpus(Path(corpus), channel).transcribed()
    if not transcribed.utterances:
        raise SenoneError("has audio, but no transcripts: expected .lab, .txt or .TextGrid files, or a `text` file", corpus)
    _claim(folder, overwrite)
    (folder / WORK).mkdir(exist_ok=True)
    sources = (Path(path) if path else None for path in (lexicon, lm, lm_text))
    try:
        with FileLock(folder / WORK / ".lock", timeout=0), report_to_stderr() if progress else nullcontext(), local_workers(jobs) as workers:
            run = Run(transcribed, *sources, Workspace(folder / WORK), workers)  # type: ignore[call-arg, arg-type]
            run.check()
            model = _RECIPES[chosen.recipe](run, chosen)
            given = chosen.model_dump(exclude={"recipe"}) if chosen.recipe != "gmm" else {}
            _publish(model, folder, {"recipe": chosen.recipe, "options": given, "hours": round(run.sizes.hours, 3)})
            run.report(folder / WORK / "skipped.txt")
            log.info("the model is in %s", folder)
    except Timeout:
        raise SenoneError("another run is training in this folder", folder) from None
    return load(folder)
