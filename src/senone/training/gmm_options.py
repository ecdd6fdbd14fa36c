"""Options of the GMM stages, under the names and with the defaults of Kaldi's scripts."""

from typing import Annotated, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from senone.features.cmvn import CmvnOptions
from senone.features.context import DeltaOptions, SpliceOptions
from senone.options import Numbers, Options, Words
from senone.search.forced import AlignOptions, Scales


class ContextOptions(Options):
    context_width: int = Field(3, ge=1, le=4)
    central_position: int = Field(1, ge=0)

    @model_validator(mode="after")
    def _check_centre(self) -> Self:
        if self.central_position >= self.context_width:
            raise ValueError("--central-position must be less than --context-width")
        return self


class BeamOptions(Options):
    beam: float = Field(10, gt=0)
    retry_beam: float = Field(40, ge=0)
    scale_opts: Annotated[Scales, Words] = Scales()

    def alignment(self) -> AlignOptions:
        return AlignOptions(beam=self.beam, retry_beam=self.retry_beam, **dict(self.scale_opts))


class AlignSiOptions(BeamOptions):
    boost_silence: float = Field(1, gt=0)
    """Multiplies the likelihoods of optional silence during alignment."""
    careful: Literal[False, "false"] = False


class AlignFmllrOptions(AlignSiOptions):
    fmllr_update_type: Literal["full"] = "full"


class AlignLatticeOptions(AlignFmllrOptions):
    acoustic_scale: float = Field(0.1, gt=0)
    stage: int = Field(0, le=0)
    final_beam: float = Field(20, gt=0)
    """Of the lattices."""
    max_active: int = Field(7000, gt=0)
    generate_ali_from_lats: bool = True
    """The alignments cost nothing, so they are always written."""

    def alignment(self) -> AlignOptions:
        stated = self.scale_opts.model_dump(exclude_unset=True)
        return super().alignment().but(**{"acoustic_scale": self.acoustic_scale} | stated)


class GmmOptions(AlignSiOptions):
    num_iters: int = Field(35, ge=1)
    max_iter_inc: int = Field(25, ge=1)
    """The last iteration that adds Gaussians."""
    realign_iters: Annotated[tuple[int, ...], Numbers] = (10, 20, 30)
    power: float = Field(0.25, ge=0)
    """Gaussians are shared among pdfs in proportion to this power of their counts."""

    def at_iteration(self, iteration: int) -> AlignSiOptions:
        return self


class MonoOptions(GmmOptions):
    num_iters: int = Field(40, ge=1)
    max_iter_inc: int = Field(30, ge=1)
    realign_iters: Annotated[tuple[int, ...], Numbers] = (*range(1, 11), *range(12, 20, 2), *range(20, 39, 3))
    totgauss: int = Field(1000, ge=1)
    initial_beam: float = Field(6, gt=0)
    beam: float = Field(10, gt=0, validation_alias=AliasChoices("beam", "regular_beam"))
    cmvn_opts: Annotated[CmvnOptions, Words] = CmvnOptions()
    delta_opts: Annotated[DeltaOptions, Words] = DeltaOptions()

    def at_iteration(self, iteration: int) -> AlignSiOptions:
        return self.but(beam=self.initial_beam) if iteration == 1 else self


class TreeOptions(GmmOptions):
    cluster_thresh: float = -1
    """Leaves closer than this are tied. If negative, it is the smallest gain of any split."""
    context_opts: Annotated[ContextOptions, Words] = ContextOptions()


class DeltasOptions(TreeOptions):
    cmvn_opts: Annotated[CmvnOptions, Words] = CmvnOptions()
    delta_opts: Annotated[DeltaOptions, Words] = DeltaOptions()


class LdaMlltOptions(TreeOptions):
    dim: int = Field(40, ge=1)
    mllt_iters: Annotated[tuple[int, ...], Numbers] = (2, 4, 6, 12)
    randprune: float = Field(4, ge=0)
    """LDA and MLLT use about one frame in this many, where there are frames to spare."""
    cmvn_opts: Annotated[CmvnOptions, Words] = CmvnOptions()
    splice_opts: Annotated[SpliceOptions, Words] = SpliceOptions()


class SatOptions(TreeOptions):
    power: float = Field(0.2, ge=0)
    fmllr_iters: Annotated[tuple[int, ...], Numbers] = (2, 4, 6, 12)
    fmllr_update_type: Literal["full"] = "full"
    silence_weight: float = Field(0, ge=0)
