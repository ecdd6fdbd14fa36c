"""Options of the nnet2 tanh recipe, under the names and with the defaults of Kaldi's scripts."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from senone.options import Options, Words


class InputOptions(Options):
    splice_width: int = Field(4, ge=0, le=50)
    feat_type: Literal["raw", "lda"] | None = None
    """By default lda, where the alignments have a final.mat and their fMLLR transforms are not raw ones."""
    transform_dir: Path | None = None
    """Where the fMLLR transforms are. By default, with the alignments."""


class LdaOptions(InputOptions):
    lda_dim: int | None = Field(None, ge=1)
    """By default there is no reduction."""
    within_class_factor: float = Field(1e-4, gt=0)
    rand_prune: float = Field(4, ge=0)
    """About one frame in this many is used, where there are frames to spare."""
    num_feats: int = Field(10_000, ge=1)
    """At most this many utterances are used."""


class EgsOptions(InputOptions):
    samples_per_iter: int = Field(200_000, ge=1)
    num_jobs_nnet: int = Field(16, ge=1, le=1000)
    num_utts_subset: int = Field(300, ge=1)
    """Utterances that are held out, and as many for diagnostics on the training data."""
    num_frames_diagnostic: int = Field(4000, ge=1)
    num_valid_frames_combine: int = Field(10_000, ge=0)
    """On training frames alone, the best combination of networks that know them by heart is an overconfident one."""
    num_train_frames_combine: int = Field(10_000, ge=0)
    spk_vecs_dir: Path | None = None
    stage: int = 0
    """Above 2, the diagnostic examples are kept as they are; above 5, all are."""


class TanhOptions(Options):
    num_epochs: int = Field(15, ge=0)
    """While the learning rate falls."""
    num_epochs_extra: int = Field(5, ge=0)
    num_iters_final: int = Field(20, ge=0)
    """The most models to combine at the end."""
    initial_learning_rate: float = Field(0.04, gt=0)
    final_learning_rate: float = Field(0.004, gt=0)
    softmax_learning_rate_factor: float = Field(0.5, gt=0)
    bias_stddev: float = Field(0, ge=0)
    shrink: bool = True
    shrink_interval: int = Field(5, ge=1)
    num_frames_shrink: int = Field(2000, ge=1)
    hidden_layer_dim: int = Field(300, ge=1, le=16384)
    num_hidden_layers: int = Field(3, ge=1, le=100)
    initial_num_hidden_layers: int = Field(1, ge=1)
    add_layers_period: int = Field(2, ge=1)
    minibatch_size: int = Field(128, ge=1, le=8192)
    shuffle_buffer_size: int = Field(5000, ge=0)
    """How far an example can move in each iteration's order; 0 for any distance."""
    alpha: float = Field(4, gt=0)
    max_change: float = Field(10, ge=0)
    input_noise: float = Field(0, ge=0)
    """The standard deviation of noise that is added to the features in training. Kaldi has no such option."""
    prior_power: float = Field(1, gt=0, le=1)
    """Below 1, rare pdfs gain less from their small priors. Kaldi has no such option either."""
    mix_up: int = Field(0, ge=0, le=1_000_000)
    stage: int = -5
    cleanup: bool = True
    egs_dir: Path | None = None
    lda_opts: Annotated[LdaOptions, Words] = LdaOptions()
    egs_opts: Annotated[EgsOptions, Words] = EgsOptions()
    # These are handed on to the two stages above, whose own options win.
    splice_width: int = Field(4, ge=0, le=50)
    lda_dim: int | None = Field(None, ge=1)
    randprune: float = Field(4, ge=0)
    samples_per_iter: int = Field(200_000, ge=1)
    num_jobs_nnet: int = Field(16, ge=1, le=1000)
    num_utts_subset: int = Field(300, ge=1)
    num_frames_diagnostic: int = Field(4000, ge=1)
    num_valid_frames_combine: int = Field(10_000, ge=0)
    spk_vecs_dir: Path | None = None
    get_egs_stage: int = 0

    def for_lda(self) -> LdaOptions:
        stated = self.lda_opts.model_dump(exclude_unset=True)
        return LdaOptions.among(dict(self) | {"rand_prune": self.randprune} | stated)

    def for_egs(self) -> EgsOptions:
        stated = self.egs_opts.model_dump(exclude_unset=True)
        return EgsOptions.among(dict(self) | {"stage": self.get_egs_stage} | stated)

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if self.initial_num_hidden_layers > self.num_hidden_layers:
            raise ValueError("--initial-num-hidden-layers can't exceed --num-hidden-layers")
        if not self.num_epochs + self.num_epochs_extra:
            raise ValueError("--num-epochs and --num-epochs-extra can't both be 0")
        return self
