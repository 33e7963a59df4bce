"""Predicted pressures, with their values after each stage."""

from dataclasses import dataclass

import numpy as np

from vpp.data.ragged import Ragged


@dataclass(frozen=True, kw_only=True, eq=False)
class Prediction(Ragged):
    """Aligned row for row with the `Breaths` that were predicted. Pressures are float64."""

    PER_STEP = (
        "base_pressure",
        "overridden",
        "snapped",
        "pressure",
        "method",
        "is_probable",
        "lower",
        "upper",
    )
    VERSION_1_NAMES = (("unaided", "base_pressure"),)

    # The ensemble's output before gap filling and matches. None except in out-of-fold predictions.
    base_pressure: np.ndarray | None = None
    overridden: np.ndarray  # the ensemble's output, overridden by blind matches and bounds
    snapped: np.ndarray  # `overridden`, rounded to the sensor's grid
    pressure: np.ndarray  # final: after the second match near `overridden`, and refinement
    method: np.ndarray  # int8: the `Method` that matched the final pressure, 0 where none did
    is_probable: np.ndarray | None = None  # bool; None unless the prediction was refined
    # The prediction interval, NaN where there is none. None unless details were requested.
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None

    @property
    def matched(self) -> np.ndarray:
        return self.method != 0

    @property
    def stages(self) -> dict[str, np.ndarray]:
        """The pressures after each stage, in order. A stage that didn't run changes nothing."""
        stages = {
            "networks": self.base_pressure,
            "match": self.overridden,
            "snap": self.snapped,
            "second match": self.pressure,
        }
        return {name: pressure for name, pressure in stages.items() if pressure is not None}
