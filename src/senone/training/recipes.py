"""`senone.train`: a recipe's stages, and the model folder that they end in."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field

from senone.cluster.placing import placed_workers
from senone.errors import SenoneError, require_extra, some
from senone.io.files import StrPath, copy, read_bytes, write_bytes
from senone.nnet.devices import chosen_device
from senone.options import flag, write_config
from senone.recognize.layout import SCORING_CONFIG
from senone.recognize.model import Model, load
from senone.runtime.progress import log, report_to_stderr
from senone.runtime.workers import local_workers
from senone.training.chain_options import ChainOptions, TrainerOptions
from senone.training.chain_recipe import SUBSAMPLING, THREE_SPEEDS, ChainRecipe, varied_versions
from senone.training.corpus_check import training_corpus
from senone.training.fine_tuning import FineTuning, TuningRun, source_model
from senone.training.gmm_recipe import Ladder, copy_gmm, gmm_ladder, lang_with_probabilities
from senone.training.history import History
from senone.training.model_folder import DECODING, WORK, claimed, publish
from senone.training.networks import Blueprint, cnn_tdnnf, tdnn_lstm
from senone.training.report import REPORT, Report
from senone.training.run import Run
from senone.training.tanh_recipe import keep_best_checkpoint, train_tanh_network
from senone.training.team import assist, is_assistant, leading
from senone.training.tuning import calibrate, choose_weights
from senone.training.workspace import Output, Workspace

Recipe = Literal["chain", "chain-lstm", "tanh", "gmm"]

_SPEAKERS_FOR_IVECTORS = 200  # from fewer, a network learns the speakers themselves
_FINE_TUNING_RATES = {"learning_rate": 0.005, "adam_learning_rate": 0.001}
_FINE_TUNING_RATES |= {"initial_effective_lrate": 0.0005, "final_effective_lrate": 0.00005}


class TrainOptions(ChainOptions):
    recipe: Recipe = "chain"
    epochs: int | None = Field(None, ge=1)
    """Passes over the data. By default there are more for less data."""
    width: int | None = Field(None, ge=16, le=8192)
    """Of the network's hidden layers. By default it grows with the data."""
    xconfig: Path | None = None
    """A network of your own for the chain recipe, in Kaldi's xconfig form. --config takes it too."""

    def uses(self, fine_tuning: bool) -> set[str]:
        """The names of the options that bear on this run."""
        if self.recipe in ("gmm", "tanh"):
            return {"epochs", "width"} if self.recipe == "tanh" else set()
        if self.optimiser == "natural-gradient":
            idle = {"learning_rate", "adam_learning_rate", "weight_decay"}
        else:
            idle = {"initial_effective_lrate", "final_effective_lrate"}
        idle |= {"learning_rate"} if self.optimiser == "adamw" else set()
        idle |= {"width"} if self.xconfig or fine_tuning else set()
        idle |= {"xconfig"} if self.recipe == "chain-lstm" or fine_tuning else set()
        return set(type(self).model_fields) - idle - {"recipe"}

    def trainer(self, usual_epochs: int) -> TrainerOptions:
        return TrainerOptions.among(dict(self) | {"passes": self.epochs or usual_epochs})


class _Draft(NamedTuple):
    """What a recipe hands to the last stage."""

    assemble: Callable[[Path], None]
    """Adds the acoustic model to a folder that has its graph and `lang` already."""
    decoding: dict[str, Any]
    graph: Output
    parts: tuple[Output, ...] = ()
    before_tuning: Callable[[Path], None] = lambda model: None
    """Is given a model that can be loaded."""
    after_tuning: Callable[[Path], None] = lambda model: None


def _gmm(run: Run, ladder: Ladder, lang: Output, options: TrainOptions) -> _Draft:
    def placing(stage: Output) -> Callable[[Path], None]:
        return lambda model: copy_gmm(run, stage, model / "am", model / "conf")

    graph, decoding = run.graph(lang, ladder.final, self_loop_scale=0.1), {"acoustic_scale": 0.06, "beam": 12}
    tuned_on = ladder.without_held_out
    return _Draft(placing(tuned_on), decoding, graph, (tuned_on,), after_tuning=placing(ladder.final))


def _tanh(run: Run, ladder: Ladder, lang: Output, options: TrainOptions) -> _Draft:
    """The network has the GMM's tree, so one graph serves it and the GMM's first pass."""
    gmm = ladder.final
    network = train_tanh_network(run, gmm, options.epochs, options.width)

    def assemble(model: Path) -> None:
        copy_gmm(run, gmm, model / "align", model / "conf")
        for name in ("tree", "final.mat", "splice_opts", "cmvn_opts"):
            copy(network / name, model / "am" / name)

    graph, decoding = run.graph(lang, gmm, self_loop_scale=0.1), {"acoustic_scale": 0.08, "beam": 13}
    return _Draft(assemble, decoding, graph, (network,), lambda model: keep_best_checkpoint(network, model, run))


def _chain(run: Run, ladder: Ladder, lang: Output, options: TrainOptions) -> _Draft:
    gmm, sizes = ladder.final, run.sizes
    if options.recipe == "chain-lstm":
        trainer, versions = options.trainer(sizes.epochs), THREE_SPEEDS
        blueprint = tdnn_lstm(sizes.ivector_dim, options.width or sizes.width)
    else:
        trainer = options.trainer(sizes.tdnnf_epochs)
        versions = varied_versions(sizes.hours, trainer.passes)
        ivector_dim = sizes.ivector_dim if len(run.data.speakers()) >= _SPEAKERS_FOR_IVECTORS else 0
        blueprint = cnn_tdnnf(ivector_dim, options.width or sizes.tdnnf_width, sizes.tdnnf_layers)
        blueprint = Blueprint.read(options.xconfig) if options.xconfig else blueprint
    chain = ChainRecipe(run, gmm, versions, blueprint)
    network = chain.stages.network(blueprint, chain.tree, chain.inputs, chain.targets, trainer)

    def assemble(model: Path) -> None:
        chain.assemble(network, model)
        copy_gmm(run, gmm, model / "align", model / "align")

    decoding = {"acoustic_scale": 1.0, "frame_subsampling_factor": SUBSAMPLING}
    graph = run.graph(lang, chain.tree, self_loop_scale=1)
    return _Draft(assemble, decoding, graph, (network, chain.extractor, chain.tree))


def _fine_tuned(run: TuningRun, options: TrainOptions) -> _Draft:
    tuning = FineTuning(run, options.trainer(run.sizes.fine_tuning_epochs))
    decoding = {"acoustic_scale": 1.0, "frame_subsampling_factor": tuning.subsampling}
    graph = run.graph(run.graph_lang, tuning.start, self_loop_scale=1)
    return _Draft(tuning.assemble, decoding, graph, (tuning.network, tuning.start))


_RECIPES = {"gmm": _gmm, "tanh": _tanh, "chain": _chain, "chain-lstm": _chain}


def _stages(run: Run, options: TrainOptions) -> Output:
    """The GMM ladder, the recipe, and then a whole model, with its LM weight chosen on the held-out utterances."""
    run.check(chain=options.recipe.startswith("chain"))
    if isinstance(run, TuningRun):
        gmm, lang, draft = None, run.graph_lang, _fine_tuned(run, options)
    else:
        ladder = gmm_ladder(run)
        gmm = ladder.final
        lang = lang_with_probabilities(run, gmm)
        draft = _RECIPES[options.recipe](run, ladder, lang, options)
    silence = ":".join(map(str, run.lang.phone_list("silence")))
    settings = DECODING | draft.decoding | {"endpoint.silence_phones": silence}

    def build(model: Path) -> None:
        copy(draft.graph.folder, model / "graph")
        copy(lang.folder, model / "lang")
        draft.assemble(model)
        write_config(model / "conf" / "model.conf", settings)  # over that of any model that it started from
        draft.before_tuning(model)
        (scale, penalty), errors = choose_weights(model, run.held_out, run.workers)
        write_config(model / "conf" / "model.conf", settings | {"acoustic_scale": scale})
        write_config(model / SCORING_CONFIG, {"insertion_penalty": penalty})
        calibrate(model, run.held_out, run.workers)
        draft.after_tuning(model)
        write_bytes(model / "held_out.txt", f"{errors.line()}\n".encode())

    held_out = [utterance.id for utterance in run.held_out]
    parts = gmm, lang, draft.graph, *draft.parts
    return run.stage("model", build, options.recipe, *parts, run.data_key, settings, held_out)


def _checked(options: dict[str, Any], fine_tuning: bool) -> TrainOptions:
    """Every fault that can be told from the options alone."""
    chosen = TrainOptions.checked(options)
    if fine_tuning and chosen.recipe != "chain":
        raise SenoneError("--from keeps the network that it is given, so it takes no other --recipe")
    if idle := sorted(chosen.model_dump(exclude_defaults=True).keys() - chosen.uses(fine_tuning) - {"recipe"}):
        beside = " with these options" if chosen.recipe.startswith("chain") else ""
        raise SenoneError(f"the {chosen.recipe} recipe has no use for {some(map(flag, idle))}{beside}")
    if chosen.recipe != "gmm":
        require_extra("train", f"the {chosen.recipe} recipe", "torch")
    if chosen.device:
        chosen_device(chosen.device)
    if chosen.xconfig:
        Blueprint.read(chosen.xconfig)
    return TrainOptions.checked(_FINE_TUNING_RATES | options) if fine_tuning else chosen


def _report(run: Run, model: Path, options: TrainOptions) -> Report:
    errors = read_bytes(model / "held_out.txt").decode().removeprefix("%WER")
    facts = {
        "Recipe": f"{options.recipe} (fine-tuned)" if isinstance(run, TuningRun) else options.recipe,
        "Speech": f"{run.sizes.hours:.2f} hours, {len(run.data.items)} utterances, {len(run.data.speakers())} speakers",
        f"WER on {len(run.held_out)} held-out utterances": errors,
    }
    history = History.read(run.workspace.folder / "network") if options.recipe.startswith("chain") else None
    return Report(f"Training of {model.resolve().name}", facts, history, run.workspace.seconds, run.skipped)


def train(
    corpus: StrPath,
    out: StrPath,
    *,
    lexicon: StrPath | None = None,
    lm: StrPath | None = None,
    lm_text: StrPath | None = None,
    strict_lexicon: bool = False,
    from_model: StrPath | None = None,
    channel: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    cmd: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> Model:
    """Train a model on `corpus`, save it in the folder `out`, and return it.

    Without a `lexicon`, words are spelled by their letters. Words that it lacks get guessed pronunciations, unless
    `strict_lexicon` is set. Without an ARPA file `lm` or a file of sentences `lm_text`, the language model is made from
    the transcripts. With `from_model`, that chain model is fine-tuned. `options` are `recipe` and those of its stages.
    Finished stages are kept in `out/work`: a second call does only what has changed or was cut short. Stages are
    shared among the workers of a Dask `scheduler`, or among jobs of the queue that `cmd` names as in Kaldi. Under
    torchrun, every process must make this call, and they train the network together.
    """
    chosen, folder = _checked(options, bool(from_model)), Path(out)
    if lm and lm_text:
        raise SenoneError("give --lm or --lm-text, not both")
    if is_assistant():
        assist(jobs)
        return load(folder)
    source = source_model(Path(from_model), folder, bool(lexicon)) if from_model else None
    words, arpa, text = (Path(path) if path else None for path in (lexicon, lm, lm_text))
    with ExitStack() as stack:
        stack.enter_context(report_to_stderr() if progress else nullcontext())
        with local_workers(jobs) as workers:
            transcribed = training_corpus(Path(corpus), words, channel, workers)
        stack.enter_context(claimed(folder, overwrite))
        workers = stack.enter_context(placed_workers(jobs, scheduler, cmd, folder))
        workers = stack.enter_context(leading(workers))
        inputs = transcribed, words, arpa, text, Workspace(folder / WORK), workers, strict_lexicon
        run = TuningRun(*inputs, source=source) if source else Run(*inputs)
        model = _stages(run, chosen)
        given = chosen.model_dump(mode="json", include=chosen.uses(bool(from_model)) - {"xconfig"})
        facts = {"recipe": chosen.recipe, "options": given, "hours": round(run.sizes.hours, 3)}
        publish(model.folder, folder, facts | {"unknown_word_trained": run.unknown_word_trained})
        run.report(folder / WORK / "skipped.txt")
        _report(run, folder, chosen).write(folder)
        log.info("the model is in %s, with %s", folder, REPORT)
    return load(folder)
