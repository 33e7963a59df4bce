"""Post-processing of pressures that no predictor computed: a prior, or a blend of stored ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vpp.data.breaths import Breaths
from vpp.inference.ensembling import apply_matches
from vpp.inference.postprocessing import build_prediction
from vpp.inference.prediction import Prediction
from vpp.inference.prior_correction import correct_prior
from vpp.matcher.batch import match_near_prior, match_shards
from vpp.matcher.matches import Matches


@dataclass(frozen=True, eq=False)
class Postprocessor:
    """The stages after the networks, for `breaths`. Every pressure array is (rows,)."""

    breaths: Breaths
    matches: Matches  # the blind matches; none unless `match`
    match: bool
    snap: bool

    @classmethod
    def create(cls, breaths: Breaths, *, match: bool = True, snap: bool = True) -> Self:
        matches = Matches.create_empty(breaths.length)
        if match:
            [(_, matches)] = match_shards([breaths])
        return cls(breaths, matches, match, snap)

    def override_pressure(self, pressure: np.ndarray) -> np.ndarray:
        """Return the matched pressures, and elsewhere `pressure` within the matcher's bounds."""
        return apply_matches(pressure, self.matches)

    def correct_pressure(self, prior: np.ndarray) -> np.ndarray:
        """Return `prior` corrected from its residuals at the matched steps, and overridden."""
        return self.override_pressure(correct_prior(self.breaths, self.matches, prior))

    def finalize_prediction(self, overridden: np.ndarray) -> Prediction:
        """Return the prediction from `overridden`, after snapping and the second match."""
        return self.finalize_with_matches(overridden)[0]

    def finalize_with_matches(self, overridden: np.ndarray) -> tuple[Prediction, Matches]:
        """Return the result of `finalize_prediction`, and the matches that it includes."""
        matches = self.matches
        if self.match:
            matches = match_near_prior(self.breaths, matches, overridden)
        return build_prediction(overridden, matches, snap=self.snap, match=self.match), matches


def fill_from_prior(breaths: Breaths, prior: np.ndarray) -> tuple[np.ndarray, Matches]:
    """Return a (rows,) pressure for every row of `breaths`, and the matches among them.

    An unmatched row gets its value in the (rows,) `prior`: corrected, bounded and snapped.
    """
    postprocessor = Postprocessor.create(breaths)
    prediction, matches = postprocessor.finalize_with_matches(postprocessor.correct_pressure(prior))
    return prediction.pressure, matches
