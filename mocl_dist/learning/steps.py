"""How far a stage has got inside an epoch, for whoever shows its progress."""

from collections.abc import Sequence
from typing import NamedTuple, SupportsFloat

from mocl_dist.learning.config import Epoch


class Step(NamedTuple):
    """An optimizer's step that has just been taken. It is valid only until the next one."""

    epochs: Sequence[Epoch]  # those that ended before this one
    number: int  # within its epoch, counted from 1
    steps_per_epoch: int
    loss_sum: SupportsFloat  # over the epoch's rows so far, still on the device
    rows: int

    def read_loss(self) -> float:
        """Returns the epoch's mean loss so far. This waits for the device, so call it seldom."""
        return float(self.loss_sum) / self.rows
