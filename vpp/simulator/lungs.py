"""A test lung model: a compliance in series with a resistance, fed by a valve with a lag.

Its constants are an approximate fit to the response of real pressures to `u_in`.
"""

import numpy as np

from vpp import rig

STEP_SECONDS = 0.033


class LungModel:
    """One lung per breath, vectorized over breaths. `pressure` has shape (breaths,)."""

    def __init__(self, rng: np.random.Generator, breath_count: int) -> None:
        self._rng = rng
        self.resistance = rng.choice(rig.RESISTANCES, breath_count).astype(np.float64)
        self.compliance = rng.choice(rig.COMPLIANCES, breath_count).astype(np.float64)
        self._flow_gain = rng.normal(1, 0.02, breath_count)
        self._resting_pressure = rng.normal(5.9, 0.7, breath_count)
        self._volume = np.zeros(breath_count)  # mL above rest
        self._flow = np.zeros(breath_count)  # L/s
        self._previous_u_in = np.zeros(breath_count)
        self.pressure = self._resting_pressure.copy()

    def advance_step(self, u_in: np.ndarray, u_out: np.ndarray) -> None:
        """Advance by one step: pressure = resting pressure + volume/C + resistive drop + noise."""
        opening = (0.22 * u_in + 0.78 * self._previous_u_in) / rig.U_IN_MAX
        self._previous_u_in = u_in
        self._flow += 0.46 * (1.18 * self._flow_gain * opening**0.74 - self._flow)
        inhaled_volume = self._volume + 1000 * STEP_SECONDS * self._flow
        self._volume = np.where(u_out, 0.6 * self._volume, inhaled_volume)

        elastic = self._volume / self.compliance
        resistive = (2 + 0.86 * self.resistance) * self._flow * (1 + 0.28 * self._flow)
        noise = self._rng.normal(0, 0.05 + 0.04 * resistive**0.8)
        self.pressure = (
            self._resting_pressure + elastic + np.where(u_out, 0.2, 1) * resistive + noise
        )
