"""senone: train hybrid speech recognisers, align speech to text, and decode.

>>> model = senone.load("exp/an4")
>>> model.transcribe("clip.wav").text
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from senone.errors import SenoneError, require_extra

if TYPE_CHECKING:
    from senone.nnet.chain_loss import ChainLoss
    from senone.recognize.model import Model, load
    from senone.recognize.results import Mismatch, Phone, Transcript, Word
    from senone.recognize.stream import Segment, Stream
    from senone.training.chain_data import ChainData
    from senone.training.recipes import train

__version__ = "0.2.0"
__all__ = [
    "ChainData",
    "ChainLoss",
    "Mismatch",
    "Model",
    "Phone",
    "Segment",
    "SenoneError",
    "Stream",
    "Transcript",
    "Word",
    "load",
    "train",
]
if find_spec("torch") is None:  # so that `help(senone)` and `from senone import *` work without the `train` extra
    __all__.remove("ChainData")
    __all__.remove("ChainLoss")

# Imported at first use, so that `import senone` and `senone --help` load no numerical library.
_HOMES = {
    "ChainData": "training.chain_data",
    "ChainLoss": "nnet.chain_loss",
    "Model": "recognize.model",
    "load": "recognize.model",
    "Mismatch": "recognize.results",
    "Phone": "recognize.results",
    "Transcript": "recognize.results",
    "Word": "recognize.results",
    "Segment": "recognize.stream",
    "Stream": "recognize.stream",
    "train": "training.recipes",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'senone' has no attribute {name!r}")
    if name.startswith("Chain"):
        require_extra("train", f"senone.{name}", "torch")
    return getattr(import_module(f"senone.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
