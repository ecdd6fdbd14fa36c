"""Options of chain training. They stand apart from it so that they can be read without PyTorch."""

from pydantic import Field

from senone.training.chain_examples import ExampleOptions


class ChainOptions(ExampleOptions):
    learning_rate: float = Field(0.02, gt=0)
    """Muon's, for the hidden matrices."""
    adam_learning_rate: float = Field(0.004, gt=0)
    weight_decay: float = Field(0.1, ge=0)
    xent_regularize: float = Field(0.1, ge=0)
    leaky_hmm_coefficient: float = Field(0.1, gt=0, lt=1)
    left_tolerance: int = Field(5, ge=0)
    right_tolerance: int = Field(5, ge=0)
    """Input frames by which a phone may start earlier, or end later, than in the GMM's alignment."""
    bfloat16: bool | None = None
    """By default, where the processor has it."""
    seed: int = Field(0, ge=0)
