"""`senone.train`: a recipe's stages, and the model folder that they end in."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field

from senone.corpus.reading import read_corpus
from senone.errors import SenoneError, require_extra, some
from senone.io.files import StrPath, copy, write_bytes
from senone.options import flag, write_config
from senone.recognize.layout import SCORING_CONFIG
from senone.recognize.model import Model, load
from senone.runtime.progress import log, report_to_stderr
from senone.runtime.workers import local_workers
from senone.training.chain_options import ChainOptions
from senone.training.chain_recipe import SUBSAMPLING, ChainRecipe
from senone.training.gmm_recipe import Ladder, copy_gmm, gmm_ladder, lang_with_probabilities
from senone.training.model_folder import DECODING, WORK, claimed, publish
from senone.training.run import Run
from senone.training.tanh_recipe import keep_best_checkpoint, train_tanh_network
from senone.training.tuning import calibrate, choose_weights
from senone.training.workspace import Output, Workspace

Recipe = Literal["chain-lstm", "tanh", "gmm"]


class TrainOptions(ChainOptions):
    recipe: Recipe = "chain-lstm"
    epochs: int | None = Field(None, ge=1)
    """Passes over the data. By default there are more for less data."""
    width: int | None = Field(None, ge=16, le=8192)
    """Of the network's hidden layers. By default it grows with the data."""


class _Draft(NamedTuple):
    """What a recipe hands to the last stage."""

    assemble: Callable[[Path], None]
    """Adds the acoustic model to a folder that has its graph and `lang` already."""
    decoding: dict[str, Any]
    graph: Output
    parts: tuple[Output, ...] = ()
    after_tuning: Callable[[Path], None] = lambda model: None


def _gmm(run: Run, ladder: Ladder, lang: Output, options: TrainOptions) -> _Draft:
    def placing(stage: Output) -> Callable[[Path], None]:
        return lambda model: copy_gmm(run, stage, model / "am", model / "conf")

    graph, decoding = run.graph(lang, ladder.final, self_loop_scale=0.1), {"acoustic_scale": 0.06, "beam": 12}
    return _Draft(placing(ladder.without_held_out), decoding, graph, (ladder.without_held_out,), placing(ladder.final))


def _tanh(run: Run, ladder: Ladder, lang: Output, options: TrainOptions) -> _Draft:
    """The network has the GMM's tree, so one graph serves it and the GMM's first pass."""
    gmm = ladder.final
    network = train_tanh_network(run, gmm, options.epochs, options.width)

    def assemble(model: Path) -> None:
        copy_gmm(run, gmm, model / "align", model / "conf")
        for name in ("tree", "final.mat", "splice_opts", "cmvn_opts"):
            copy(network / name, model / "am" / name)
        keep_best_checkpoint(network, model, run)

    return _Draft(assemble, {"acoustic_scale": 0.08, "beam": 13}, run.graph(lang, gmm, self_loop_scale=0.1), (network,))


def _chain_lstm(run: Run, ladder: Ladder, lang: Output, options: TrainOptions) -> _Draft:
    gmm = ladder.final
    chain = ChainRecipe(run, gmm, ChainOptions.among(dict(options)), options.epochs, options.width)

    def assemble(model: Path) -> None:
        chain.assemble(model)
        copy_gmm(run, gmm, model / "align", model / "align")

    decoding = {"acoustic_scale": 1.0, "frame_subsampling_factor": SUBSAMPLING}
    return _Draft(
        assemble,
        decoding,
        run.graph(lang, chain.tree, self_loop_scale=1),
        (chain.network, chain.extractor, chain.tree),
    )


_RECIPES = {"gmm": _gmm, "tanh": _tanh, "chain-lstm": _chain_lstm}
_USES = {"gmm": set(), "tanh": {"epochs", "width"}, "chain-lstm": set(TrainOptions.model_fields) - {"recipe"}}


def _stages(run: Run, options: TrainOptions) -> Output:
    """The GMM ladder, the recipe, and then a whole model, with its LM weight chosen on the held-out utterances."""
    run.check(chain=options.recipe == "chain-lstm")
    ladder = gmm_ladder(run)
    gmm = ladder.final
    lang = lang_with_probabilities(run, gmm)
    draft = _RECIPES[options.recipe](run, ladder, lang, options)
    settings = (
        DECODING | draft.decoding | {"endpoint.silence_phones": ":".join(map(str, run.lang.phone_list("silence")))}
    )

    def build(model: Path) -> None:
        copy(draft.graph.folder, model / "graph")
        copy(lang.folder, model / "lang")
        write_config(model / "conf" / "model.conf", settings)
        draft.assemble(model)
        (scale, penalty), errors = choose_weights(model, run.held_out, run.workers)
        write_config(model / "conf" / "model.conf", settings | {"acoustic_scale": scale})
        write_config(model / SCORING_CONFIG, {"insertion_penalty": penalty})
        calibrate(model, run.held_out, run.workers)
        draft.after_tuning(model)
        write_bytes(model / "held_out.txt", f"{errors.line()}\n".encode())

    held_out = [utterance.id for utterance in run.held_out]
    return run.stage(
        "model", build, options.recipe, gmm, lang, draft.graph, *draft.parts, run.data_key, settings, held_out
    )


def train(
    corpus: StrPath,
    out: StrPath,
    *,
    lexicon: StrPath | None = None,
    lm: StrPath | None = None,
    lm_text: StrPath | None = None,
    strict_lexicon: bool = False,
    channel: int | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> Model:
    """Train a model on `corpus`, save it in the folder `out`, and return it.

    Without a `lexicon`, words are spelled by their letters. Words that it lacks get guessed pronunciations, unless
    `strict_lexicon` is set. Without an ARPA file `lm` or a file of sentences `lm_text`, the language model is made from
    the transcripts. `options` are `recipe` and those of its stages.
    Finished stages are kept in `out/work`: a second call does only what has changed or was cut short.
    """
    chosen, folder = TrainOptions.checked(options), Path(out)
    if lm and lm_text:
        raise SenoneError("give --lm or --lm-text, not both")
    if chosen.recipe != "gmm":
        require_extra("train", f"the {chosen.recipe} recipe", "torch")
    if idle := sorted(chosen.model_dump(exclude_defaults=True).keys() - _USES[chosen.recipe] - {"recipe"}):
        raise SenoneError(f"the {chosen.recipe} recipe has no use for {some(map(flag, idle))}")
    transcribed = read_corpus(Path(corpus), channel).transcribed()
    if not transcribed.utterances:
        raise SenoneError(
            "has audio, but no transcripts: expected .lab, .txt or .TextGrid files, or a `text` file", corpus
        )
    sources = (Path(path) if path else None for path in (lexicon, lm, lm_text))
    with claimed(folder, overwrite), report_to_stderr() if progress else nullcontext(), local_workers(jobs) as workers:
        run = Run(transcribed, *sources, Workspace(folder / WORK), workers, strict_lexicon)  # type: ignore[call-arg, arg-type]
        model, given = _stages(run, chosen), chosen.model_dump(include=_USES[chosen.recipe])
        facts = {"recipe": chosen.recipe, "options": given, "hours": round(run.sizes.hours, 3)}
        publish(model.folder, folder, facts | {"unknown_word_trained": run.unknown_word_trained})
        run.report(folder / WORK / "skipped.txt")
        log.info("the model is in %s", folder)
    return load(folder)
