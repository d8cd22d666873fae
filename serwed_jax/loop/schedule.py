"""The length of a run, and the steps at which it validates and saves."""

from dataclasses import dataclass

from serwed_jax.settings.config import LoopConfig


@dataclass(frozen=True)
class Schedule:
    config: LoopConfig
    total_steps: int
    steps_per_epoch: int
    has_whole_epochs: bool = False  # validate after each epoch, and round a time budget down to whole epochs

    def list_checkpoint_steps(self) -> list[int]:
        if self.config.checkpoint_epochs:
            interval = self.config.checkpoint_epochs * self.steps_per_epoch
            return [*range(interval, self.total_steps, interval), self.total_steps]
        count = min(self.config.checkpoints, max(1, self.total_steps // 10))
        return [self.total_steps * (index + 1) // count for index in range(count)]

    def list_validation_steps(self) -> list[int]:
        epoch_ends = range(self.steps_per_epoch, self.total_steps, self.steps_per_epoch)
        return sorted({*self.list_checkpoint_steps(), *(epoch_ends if self.has_whole_epochs else ())})

    def round_step_count(self, step_count: int) -> int:
        if self.has_whole_epochs and step_count > self.steps_per_epoch:
            return step_count - step_count % self.steps_per_epoch
        return step_count
