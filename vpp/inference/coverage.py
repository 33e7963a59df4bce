"""An input's matched fraction, and whether the model's validation MAE applies to that input."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from vpp import matcher
from vpp.data.breaths import Breaths, sample_breaths

# Decreases in the matched fraction, relative to the training data's, that cause a warning.
LARGE_DECREASE = 0.25
ROUNDED_DECREASE = 0.1  # if the training data was rounded too
SIGNIFICANCE_LEVEL = 1e-3
MIN_FLOAT16_VALUES = 8  # distinct non-integer values; fewer could be float16 by coincidence


class MatchProfile(BaseModel):
    """The matcher's coverage of the training breaths. The defaults describe the rig's files."""

    matched_fraction: float = 0.85  # of scored steps, without a prior
    rounded: bool = False  # whether the training breaths had lost precision

    @classmethod
    def fit(cls, train: Breaths) -> Self:
        sample = sample_breaths(train).without_pressure()
        return cls(
            matched_fraction=_compute_matched_fraction(sample, matcher.match_blind(sample).matched),
            rounded=describe_precision_loss(sample) is not None,
        )


class Coverage(NamedTuple):
    name: str  # of the input
    matched_fraction: float  # of the input's scored steps
    warnings: list[str]  # if there is any, the validation MAE doesn't apply to the input

    def report(self, info: Callable[[str], object], warn: Callable[[str], object]) -> None:
        """Pass the matched fraction to `info`, and each warning to `warn`."""
        info(f"{self.name}: matched {self.matched_fraction:.1%} of scored steps")
        for message in self.warnings:
            warn(f"Warning: {message}")


def assess_coverage(
    training: MatchProfile | None, breaths: Breaths, matched: np.ndarray, name: str
) -> Coverage:
    """Return the matched fraction of `breaths`, with a warning if it is far below `training`'s.

    `matched` is a (rows,) mask. `training` is None for a model that doesn't use the matcher.
    """
    fraction = _compute_matched_fraction(breaths, matched)
    if training is None or matched[breaths.scored].all():
        return Coverage(name, fraction, [])
    decrease = training.matched_fraction - fraction
    precision_loss = describe_precision_loss(breaths)
    if precision_loss and (not training.rounded or decrease > ROUNDED_DECREASE):
        cause = (
            f"{precision_loss} The matcher needs every digit of u_in and time_step: pass the "
            "original float64 values (pandas' to_json needs double_precision=15)."
        )
    elif has_few_matches(training, breaths, matched):
        cause = (
            "No rounding was found, so u_in or time_step was changed, the breaths are truncated, "
            "or another controller drove them."
        )
    else:
        return Coverage(name, fraction, [])
    warning = (
        f"{name}: {fraction:.1%} of scored steps matched, against about "
        f"{training.matched_fraction:.0%} in training, so the validation MAE does not apply to "
        f"these predictions. {cause}"
    )
    return Coverage(name, fraction, [warning])


def has_few_matches(training: MatchProfile | None, breaths: Breaths, matched: np.ndarray) -> bool:
    """Return whether `breaths` match significantly less than `training`, by LARGE_DECREASE."""
    if training is None:
        return False
    decrease = training.matched_fraction - _compute_matched_fraction(breaths, matched)
    # Hoeffding's bound over breaths, because the steps of one breath match or fail together.
    is_significant = math.exp(-2 * len(breaths) * decrease**2) < SIGNIFICANCE_LEVEL
    return is_significant and decrease > LARGE_DECREASE * training.matched_fraction


def describe_precision_loss(breaths: Breaths) -> str | None:
    """Return a sentence on the precision of `breaths`, or None if it costs no matches."""
    sample = sample_breaths(breaths)
    values = np.unique(sample.u_in[sample.u_in % 1 > 0])
    if len(values) >= MIN_FLOAT16_VALUES and (values.astype(np.float16) == values).all():
        return "u_in has float16 precision."
    precision = matcher.describe_precision(sample)
    # Its second sentence is advice for a file.
    return precision.description.partition(" That costs")[0] if precision.costs_matches else None


def _compute_matched_fraction(breaths: Breaths, matched: np.ndarray) -> float:
    return float(matched[breaths.scored].sum() / max(1, breaths.scored.sum()))
