"""What is asked of transcription beyond the best path. All of it comes from lattices."""

from pathlib import Path

from pydantic import Field

from senone.options import Options


class ResultOptions(Options):
    rescore: Path | None = None
    """A larger language model to choose the words by: an ARPA file, or Kaldi's G.carpa."""
    insertion_penalty: float = 0
    """A cost for each word. By default, the model's own."""
    mbr: bool = False
    """Choose the words with the fewest expected errors, rather than the likeliest sentence."""
    confidence: bool = False
    """Give each word its probability. JSON always has it."""
    calibrated: bool = True
    """Otherwise, confidences are the lattice's posteriors, as in Kaldi."""
    nbest: int = Field(0, ge=0, le=10_000)
    """List this many of the likeliest sentences."""
    keep_lattices: bool = False

    @property
    def need_lattice(self) -> bool:
        return bool(self.model_dump(exclude={"calibrated"}, exclude_defaults=True))
