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

    @property
    def tdnnf_width(self) -> int:
        return self._scaled(390, 0.3, 160, 1536, 32)

    @property
    def tdnnf_layers(self) -> int:
        return self._scaled(6.5, 0.2, 4, 13)

    @property
    def tdnnf_epochs(self) -> int:
        return self._scaled(40, -0.15, 15, 45)

    @property
    def fine_tuning_epochs(self) -> int:
        return self._scaled(9, -0.3, 3, 15)
