"""The options of Kaldi's `nnet3/chain/train.py`, under its names and with its defaults."""

import re
import shutil
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from senone.features.cmvn import CmvnOptions
from senone.graph.phone_lm import PhoneLmOptions
from senone.options import Numbers, Options, Words
from senone.training.chain_options import TrainerOptions

_OPTIMIZATION = "trainer.optimization"
_SIZES = r"[1-9]\d*([,:][1-9]\d*)*"


def _named(name: str, default: Any, **limits: Any) -> Any:
    return Field(default, alias=name, **limits)


class EgsOptions(Options):
    frames_overlap_per_eg: int = Field(0, ge=0)
    num_utts_subset: int | None = Field(None, ge=1)
    """How many utterances are held out: by default 300, or a twentieth of a smaller corpus."""


class TrainPyOptions(Options):
    feat_dir: Path
    tree_dir: Path
    lat_dir: Path
    dir: Path
    stage: int = -4
    ivector_dir: Path | None = _named("feat.online_ivector_dir", None)
    cmvn_opts: Annotated[CmvnOptions, Words] = _named("feat.cmvn_opts", CmvnOptions())

    xent_regularize: float = _named("chain.xent_regularize", 0, ge=0)
    leaky_hmm_coefficient: float = _named("chain.leaky_hmm_coefficient", 1e-5, gt=0, lt=1)
    output_l2: float = _named("chain.l2_regularize", 0, ge=0)
    apply_deriv_weights: bool = _named("chain.apply_deriv_weights", True)
    lm_opts: Annotated[PhoneLmOptions, Words] = _named("chain.lm_opts", PhoneLmOptions(num_extra_lm_states=1000))
    left_tolerance: int = _named("chain.left_tolerance", 5, ge=0)
    right_tolerance: int = _named("chain.right_tolerance", 5, ge=0)
    subsampling: int = _named("chain.frame_subsampling_factor", 3, ge=1)

    seed: int = _named("trainer.srand", 0, ge=0)
    num_epochs: float = _named("trainer.num_epochs", 10, gt=0)
    max_param_change: float = _named("trainer.max_param_change", 2, ge=0)
    deriv_truncate_margin: int | None = _named("trainer.deriv_truncate_margin", None, ge=0)
    frames_per_iter: int = _named("trainer.frames_per_iter", 800_000, ge=1)
    minibatches: str = _named("trainer.num_chunk_per_minibatch", "128", pattern=rf"^{_SIZES}$|^(\d+={_SIZES}/?)+$")
    dropout_schedule: str = _named("trainer.dropout_schedule", "")
    input_model: Path | None = _named("trainer.input_model", None)
    add_option: Literal["", "--optimization.memory-compression-level=2"] = _named("trainer.add_option", "")
    """That one only saves memory on a GPU."""
    num_jobs_initial: int = _named(f"{_OPTIMIZATION}.num_jobs_initial", 1, ge=1)
    num_jobs_final: int = _named(f"{_OPTIMIZATION}.num_jobs_final", 8, ge=1)
    initial_effective_lrate: float = _named(f"{_OPTIMIZATION}.initial_effective_lrate", 2e-4, gt=0)
    final_effective_lrate: float = _named(f"{_OPTIMIZATION}.final_effective_lrate", 2e-5, gt=0)
    momentum: float = _named(f"{_OPTIMIZATION}.momentum", 0, ge=0, lt=1)
    max_models_combine: int = _named(f"{_OPTIMIZATION}.max_models_combine", 20, ge=1)
    do_final_combination: bool = _named(f"{_OPTIMIZATION}.do_final_combination", True)

    chunk_widths: Annotated[tuple[PositiveInt, ...], Numbers] = _named(
        "egs.chunk_width", (20,), min_length=1, max_length=8
    )
    chunk_left_context: int = _named("egs.chunk_left_context", 0, ge=0, le=1000)
    chunk_right_context: int = _named("egs.chunk_right_context", 0, ge=0, le=1000)
    chunk_left_context_initial: int = _named("egs.chunk_left_context_initial", -1, ge=-1, le=1000)
    chunk_right_context_final: int = _named("egs.chunk_right_context_final", -1, ge=-1, le=1000)
    egs_dir: Path | None = _named("egs.dir", None)
    egs_opts: Annotated[EgsOptions, Words] = _named("egs.opts", EgsOptions())

    cleanup: bool = True
    remove_egs: bool = _named("cleanup.remove_egs", True)
    preserve_model_interval: int = _named("cleanup.preserve_model_interval", 100, ge=1)
    email: str | None = _named("reporting.email", None, pattern=r"^\w[^\s@,<>]*@[^\s@,<>]+$")
    smtp_server: str | None = _named("reporting.smtp_server", None, pattern=r"^[\w.-]+(:\d{1,5})?$")
    """senone's own. Without it, the program `mail` sends the report, as in Kaldi."""
    bfloat16: bool | None = None

    @model_validator(mode="after")
    def _can_be_done(self) -> Self:
        if self.email and not (self.smtp_server or shutil.which("mail")):
            raise ValueError("--reporting.email needs the program `mail`, or --reporting.smtp-server HOST[:PORT]")
        return self

    def _minibatch_sizes(self) -> list[int]:
        """Of `128,64`, of a range such as `1:64`, or of the rule in `150=128,64/300=64` that is nearest the chunks."""
        rules = [rule.rpartition("=") for rule in self.minibatches.strip("/").split("/")]
        _, _, sizes = min(rules, key=lambda rule: abs(int(rule[0] or 0) - self.chunk_widths[0]))
        return sorted({int(size) for size in re.findall(r"(\d+)(?:,|$)", sizes)}, reverse=True)

    def trainer(self, use_gpu: bool) -> TrainerOptions:
        largest, *smaller = self._minibatch_sizes()
        derived = {
            "optimiser": "natural-gradient",
            "passes": self.num_epochs * self.subsampling,
            "minibatch_size": largest,
            "smaller_minibatches": smaller,
            "frames_overlap": self.egs_opts.frames_overlap_per_eg,
            "max_models_combine": self.max_models_combine if self.do_final_combination else 1,
            "masked_frames": 0,
            "device": None if use_gpu else "cpu",
        }
        return TrainerOptions.among(dict(self) | derived)
