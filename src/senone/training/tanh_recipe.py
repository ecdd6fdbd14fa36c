"""The tanh recipe: an nnet2 network on the speaker-adapted GMM's features."""

from pathlib import Path

from senone.io.files import copy
from senone.lattice.wer import Errors
from senone.runtime.progress import log
from senone.training.run import Run
from senone.training.tanh_options import TanhOptions
from senone.training.tuning import held_out_errors
from senone.training.workspace import Output

_JOBS = 2
_ITERATIONS = 24
_MOST_SAMPLES = 400_000  # in a job: a run that is cut short loses an iteration
_CHECKPOINTS = 3
_SIGMAS = 2


def train_tanh_network(run: Run, gmm: Output, epochs: int | None, width: int | None) -> Output:
    sizes, held_out = run.sizes, [utterance.id for utterance in run.held_out]
    epochs = epochs or sizes.tanh_epochs
    options = TanhOptions(
        num_epochs=epochs - epochs // 5,
        num_epochs_extra=epochs // 5,
        initial_learning_rate=0.012,
        final_learning_rate=0.0012,
        hidden_layer_dim=width or sizes.tanh_width,
        num_hidden_layers=sizes.tanh_layers,
        add_layers_period=1,
        num_jobs_nnet=_JOBS,
        samples_per_iter=min(max(1, run.data.num_frames // (_JOBS * -(-_ITERATIONS // epochs))), _MOST_SAMPLES),
        num_iters_final=8,
        input_noise=sizes.tanh_noise,
        prior_power=sizes.tanh_prior_power,
    )

    def train(out: Path) -> None:
        from senone.training.tanh_training import train_tanh

        if not (out / "final.mdl").exists():  # it is written last
            train_tanh(run.data, run.lang, gmm.folder, out, options, run.workers, held_out)

    return run.stage("tanh", train, run.data_key, gmm, options, held_out)


def keep_best_checkpoint(network: Output, model: Path, run: Run) -> None:
    """Frame accuracy can hide a collapse, so the final network must hold its own against some checkpoints in words."""
    numbers = sorted(int(path.stem) for path in network.folder.glob("[1-9]*.mdl"))
    errors: dict[str, Errors] = {}
    for name in ("final", *map(str, numbers[:: -(-len(numbers) // _CHECKPOINTS)])):
        copy(network / f"{name}.mdl", model / "am" / "final.mdl")
        errors[name] = held_out_errors(model, run.held_out, run.workers)
    best = min(errors, key=lambda name: errors[name].total)
    # Two systems on the same words differ by about the square root of one's errors by chance.
    if errors["final"].total - errors[best].total > _SIGMAS * errors[best].total ** 0.5:
        lines = errors[best].line(), errors["final"].line()
        log.warning("using iteration %s, with held-out %s, as the final network has %s", best, *lines)
    else:
        best = "final"
    copy(network / f"{best}.mdl", model / "am" / "final.mdl")
