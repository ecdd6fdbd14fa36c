"""How big each model is for a given amount of speech.

Each size follows a power of the hours, through values that suit 40 minutes and 5 hours, between limits.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    hours: float

    def _scaled(self, at_one_hour: float, power: float, least: int, most: int, multiple: int = 1) -> int:
        return min(max(round(at_one_hour * self.hours**power / multiple) * multiple, least), most)

    @property
    def mono_gaussians(self) -> int:
        return self._scaled(800, 0.5, 200, 1000)

    @property
    def leaves(self) -> int:
        return self._scaled(640, 0.8, 150, 7000)

    @property
    def gaussians(self) -> int:
        return min(self._scaled(3100, 0.95, 400, 150_000), self._scaled(7000, 0.5, 400, 150_000))

    @property
    def chain_leaves(self) -> int:
        return self._scaled(480, 0.45, 100, 7000)

    @property
    def ubm_gaussians(self) -> int:
        return self._scaled(80, 0.4, 16, 512, 16)

    @property
    def ivector_dim(self) -> int:
        return self._scaled(16, 0.6, 10, 100, 10)

    @property
    def width(self) -> int:
        return self._scaled(185, 0.3, 96, 448, 32)

    @property
    def tanh_width(self) -> int:
        return self._scaled(320, 0.2, 128, 1024, 32)

    @property
    def tanh_layers(self) -> int:
        return self._scaled(2.4, 0.15, 2, 5)

    @property
    def tanh_epochs(self) -> int:
        return self._scaled(8, -0.25, 5, 10)

    @property
    def tanh_noise(self) -> float:
        return self._scaled(120, -0.6, 0, 150) / 100

    @property
    def tanh_prior_power(self) -> float:
        return self._scaled(50, 0.3, 40, 100) / 100

    @property
    def epochs(self) -> int:
        return self._scaled(24, -0.1, 12, 30)


def lstm_xconfig(feature_dim: int, ivector_dim: int, width: int, num_pdfs: int) -> str:
    """Kaldi's TDNN-LSTMB for WSJ at a width of 448, and in proportion at others."""
    cells, narrow = (max(16, round(width * share / 16) * 16) for share in (6 / 7, 4 / 7))
    tdnn = f"l2-regularize=0.01 dim={width} bias-stddev=0"
    lstm = f"l2-regularize=0.005 cell-dim={cells} bottleneck-dim={narrow}"
    output = f"input=lstm3 l2-regularize=0.005 bottleneck-dim={narrow} output-delay=8 dim={num_pdfs}"
    return f"""\
input dim={ivector_dim} name=ivector
input dim={feature_dim} name=input
fixed-affine-layer name=lda delay=5 input=Append(-2,-1,0,1,2,ReplaceIndex(ivector, t, 0))
relu-batchnorm-layer name=tdnn1 {tdnn}
relu-batchnorm-layer name=tdnn2 {tdnn} input=Append(-1,0,1)
relu-batchnorm-layer name=tdnn3 {tdnn} input=Append(-3,0,3)
relu-batchnorm-layer name=tdnn4 {tdnn} input=Append(-3,0,3)
lstmb-layer name=lstm3 {lstm} self-scale=2.0 decay-time=20 delay=-3
output-layer name=output {output} include-log-softmax=false
output-layer name=output-xent {output} learning-rate-factor=5.0
"""
