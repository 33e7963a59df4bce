"""Stateless learning rate schedules, so that a checkpoint holds no scheduler state."""

from collections.abc import Sequence
from math import cos, inf, pi

PLATEAU_FACTOR = 0.6
PLATEAU_PATIENCE_EPOCHS = 30  # `patience` in torch's ReduceLROnPlateau
RESTART_CYCLE_COUNT = 4
LINEAR_WARM_UP_FRACTION = 0.05
LINEAR_INITIAL_FACTOR = 0.04  # above 0, so that the first step makes an update


def compute_learning_rate_factor(schedule: str, progress: float, losses: Sequence[float]) -> float:
    """Return the fraction of the peak learning rate at `progress`, which is in [0, 1).

    `losses` holds the training loss of each completed epoch.
    """
    match schedule:
        case "one_cycle" if progress < 0.3:
            return 1 - 0.96 * _compute_cosine_decay(progress / 0.3)
        case "one_cycle":
            return _compute_cosine_decay((progress - 0.3) / 0.7)
        case "linear":
            warm_up_factor = LINEAR_INITIAL_FACTOR + progress / LINEAR_WARM_UP_FRACTION
            return min(warm_up_factor, 1, (1 - progress) / (1 - LINEAR_WARM_UP_FRACTION))
        case "flat_cosine":
            return _compute_cosine_decay(max(0, progress - 0.75) / 0.25)
        case "warm_restarts":
            return _compute_cosine_decay(progress * RESTART_CYCLE_COUNT % 1)
        case "plateau":
            return PLATEAU_FACTOR ** _count_plateaus(losses)
    return 1


def _compute_cosine_decay(progress: float) -> float:
    """Return a factor that falls from 1 to 0 as `progress` goes from 0 to 1."""
    return (1 + cos(pi * progress)) / 2


def _count_plateaus(losses: Sequence[float]) -> int:
    min_loss, stale_epoch_count, plateau_count = inf, 0, 0
    for loss in losses:
        if loss < min_loss:
            min_loss, stale_epoch_count = loss, 0
        else:
            stale_epoch_count += 1
        if stale_epoch_count == PLATEAU_PATIENCE_EPOCHS:
            plateau_count, stale_epoch_count = plateau_count + 1, 0
    return plateau_count
