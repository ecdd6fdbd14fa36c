"""The course of tanh training: when layers are added and outputs mixed up, and the learning rates."""

from dataclasses import dataclass

from senone.training.tanh_options import TanhOptions


@dataclass(frozen=True)
class Schedule:
    options: TanhOptions
    per_epoch: int

    @property
    def total(self) -> int:
        return (self.options.num_epochs + self.options.num_epochs_extra) * self.per_epoch

    @property
    def _layers_to_add(self) -> int:
        return self.options.num_hidden_layers - self.options.initial_num_hidden_layers

    def adds_layer(self, iteration: int) -> bool:
        period = self.options.add_layers_period
        return 0 < iteration <= self._layers_to_add * period and (iteration - 1) % period == 0

    @property
    def final_layers(self) -> int:
        """Fewer than were asked for, if there are too few iterations to add them in."""
        return self.options.initial_num_hidden_layers + sum(map(self.adds_layer, range(self.total)))

    @property
    def mix_up(self) -> int:
        """Halfway between the last new layer and the end, and in any case before the end."""
        return min((self.total + (self._layers_to_add + 1) * self.options.add_layers_period) // 2, self.total - 1)

    @property
    def combined(self) -> range:
        """The models for the final combination: the last few after mixing up and adding layers, and at least one."""
        count = min(self.options.num_iters_final, self.options.num_epochs_extra * self.per_epoch)
        last_change = max([self.mix_up, *filter(self.adds_layer, range(self.total))])
        return range(min(max(self.total - count, last_change) + 1, self.total), self.total + 1)

    def rate(self, iteration: int) -> float:
        first, last = self.options.initial_learning_rate, self.options.final_learning_rate
        falling = self.options.num_epochs * self.per_epoch
        return last if iteration >= falling else first * (last / first) ** (iteration / falling)
