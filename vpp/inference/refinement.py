"""Refine a prediction with probable matches, which fail the matcher's acceptance rule narrowly.

They are usually correct, and most frequent in rounded input. The networks fill the remaining gaps
from them, but they are never reported as matched.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from vpp import matcher
from vpp.data.breaths import Breaths
from vpp.matcher.matches import Matches

# Returns (rows,) for the breaths at the given indices, from the given matches of those breaths.
PredictSubset = Callable[[np.ndarray, Matches], np.ndarray]


class RefinementLimits(BaseModel):
    """Stored with a model, so that a change of the defaults leaves its predictions unchanged."""

    max_error_probability: float = Field(default=3e-3, gt=0, lt=1)  # of the acceptance rule
    # In cmH₂O, between a breath's new matches and the first prediction.
    max_mean_deviation: float = Field(default=3.0, gt=0)


class Refinement(NamedTuple):
    matches: Matches  # the exact ones, after the second match
    pressure: np.ndarray  # (rows,): the prediction from the probable matches
    is_probable: np.ndarray  # (rows,): whether a probable match gave the pressure


def refine_prediction(
    limits: RefinementLimits,
    breaths: Breaths,
    blind_matches: Matches,
    prior: np.ndarray,
    predict_subset: PredictSubset,
) -> Refinement:
    """Match near the (rows,) `prior`, and predict the breaths that gain matches again."""
    probable = matcher.match_guided(
        breaths, blind_matches, prior, max_error_probability=limits.max_error_probability
    )
    is_new = probable.matched & ~blind_matches.matched
    new_count, deviation_sum = np.add.reduceat(
        [is_new, np.where(is_new, np.abs(probable.pressure - prior), 0)], breaths.bounds[:-1], 1
    )
    matches, pressure = deepcopy(blind_matches), prior.copy()
    # The stricter search is skipped where the looser one found nothing.
    if len(indices := np.flatnonzero(new_count)):
        subset_prior = prior[breaths.get_row_indices(indices)]
        exact = matcher.match_guided(breaths.take(indices), matches.take(indices), subset_prior)
        matches.put(indices, exact)
    is_plausible = deviation_sum < limits.max_mean_deviation * new_count
    if len(indices := np.flatnonzero(is_plausible)):
        pressure[breaths.get_row_indices(indices)] = predict_subset(indices, probable.take(indices))
    is_probable = is_new & breaths.repeat_per_step(is_plausible) & ~matches.matched
    return Refinement(matches, pressure, is_probable)
