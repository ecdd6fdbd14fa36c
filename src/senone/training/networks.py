"""The networks of the chain recipes, as xconfigs, and the user's own."""

import re
from dataclasses import dataclass
from pathlib import Path

from senone.errors import SenoneError, blaming
from senone.io.text import read_lines
from senone.nnet.lowering import SIDE_INPUT, lower
from senone.nnet.plan import make_plan
from senone.nnet.xconfig import Xconfig

_OUTPUT_DIM = re.compile(r"^(\s*output-layer\s(?:[^#]*\s)?)dim\s*=\s*\S+")
_FEWEST_BINS, _MOST_BINS = 13, 80


@dataclass(frozen=True)
class Blueprint:
    """An xconfig whose outputs get as many columns as the tree turns out to have pdfs, whatever it says."""

    text: str
    path: Path | str = "xconfig"

    @classmethod
    def read(cls, path: Path) -> "Blueprint":
        numbered = dict(read_lines(path))
        blueprint = cls("\n".join(numbered.get(number + 1, "") for number in range(max(numbered, default=0))), path)
        network = blueprint.xconfig(1).network
        dims = network.input_dims()
        if dims.keys() - {SIDE_INPUT} != {"input"} or "output" not in network.nodes:
            raise SenoneError(f"needs the layers named input and output, and no other input than {SIDE_INPUT}", path)
        if not _FEWEST_BINS <= dims["input"] <= _MOST_BINS:
            allowed = f"from {_FEWEST_BINS} to {_MOST_BINS}"
            raise SenoneError(f"its input must have {allowed} MFCCs, not {dims['input']}", path)
        with blaming(path):
            make_plan(lower(network, training=True))
        return blueprint

    def lines(self, num_pdfs: int) -> list[str]:
        return [_OUTPUT_DIM.sub(rf"\1dim={num_pdfs}", line) for line in self.text.splitlines()]

    def xconfig(self, num_pdfs: int, seed: int = 0) -> Xconfig:
        return Xconfig.parse(enumerate(self.lines(num_pdfs), 1), seed, self.path)

    def input_dims(self) -> dict[str, int]:
        return self.xconfig(1).network.input_dims()


def _share(width: int, share: float) -> int:
    return max(16, round(width * share / 16) * 16)


def tdnn_lstm(ivector_dim: int, width: int) -> Blueprint:
    """Kaldi's TDNN-LSTMB for WSJ at a width of 448, and in proportion at others."""
    cells, narrow = _share(width, 6 / 7), _share(width, 4 / 7)
    tdnn = f"l2-regularize=0.01 dim={width} bias-stddev=0"
    lstm = f"l2-regularize=0.005 cell-dim={cells} bottleneck-dim={narrow}"
    output = f"input=lstm3 l2-regularize=0.005 bottleneck-dim={narrow} output-delay=8 dim=$num_targets"
    return Blueprint(f"""\
input dim={ivector_dim} name=ivector
input dim=40 name=input
fixed-affine-layer name=lda delay=5 input=Append(-2,-1,0,1,2,ReplaceIndex(ivector, t, 0))
relu-batchnorm-layer name=tdnn1 {tdnn}
relu-batchnorm-layer name=tdnn2 {tdnn} input=Append(-1,0,1)
relu-batchnorm-layer name=tdnn3 {tdnn} input=Append(-3,0,3)
relu-batchnorm-layer name=tdnn4 {tdnn} input=Append(-3,0,3)
lstmb-layer name=lstm3 {lstm} self-scale=2.0 decay-time=20 delay=-3
output-layer name=output {output} include-log-softmax=false
output-layer name=output-xent {output} learning-rate-factor=5.0
""")


def cnn_tdnnf(ivector_dim: int, width: int, layers: int) -> Blueprint:
    """Convolutions over the mel spectrum, then `layers` of TDNN-F, all at a third of the frame rate."""
    l2, filters, narrow = "l2-regularize=0.01", _share(width, 0.05), _share(width, 0.3)
    tdnnf = f"{l2} dim={width} bottleneck-dim={_share(width, 0.15)} time-stride=3 dropout-proportion=0"
    patches = [
        "height-offsets=-2,-1,0,1,2 time-offsets=-3,-2,-1,0,1,2,3",
        *["height-offsets=-1,0,1 time-offsets=-3,0,3"] * 2,
    ]
    beside = " input=Append(0, ReplaceIndex(ivector, t, 0))" if ivector_dim else ""
    lines = [
        *([f"input dim={ivector_dim} name=ivector"] if ivector_dim else []),
        "input dim=40 name=input",
        "idct-layer name=idct input=input",
        "batchnorm-component name=spectrum",
        "spec-augment-layer name=masks freq-max-proportion=0.3 time-zeroed-proportion=0.06 time-mask-max-frames=10",
        *(
            f"conv-relu-batchnorm-layer name=cnn{n + 1} {l2} height-in={40 >> n} height-out={20 >> n} "
            f"height-subsample-out=2 {patch} num-filters-out={filters << n}"
            for n, patch in enumerate(patches)
        ),
        f"relu-batchnorm-layer name=tdnn1 {l2} dim={width} bias-stddev=0{beside}",
        *(f"tdnnf-layer name=tdnnf{n + 2} {tdnnf}" for n in range(layers)),
        f"linear-component name=prefinal-l {l2} dim={narrow} orthonormal-constraint=-1",
        f"prefinal-layer name=prefinal-chain {l2} big-dim={width} small-dim={narrow}",
        f"output-layer name=output {l2} dim=$num_targets include-log-softmax=false",
        f"output-layer name=output-xent {l2} dim=$num_targets input=prefinal-l learning-rate-factor=5",
    ]
    return Blueprint("\n".join(lines))
