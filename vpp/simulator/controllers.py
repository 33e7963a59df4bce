"""Simulated controllers of the inlet valve: PI with or without added noise, and non-PI."""

import numpy as np

from vpp import rig

NOISY_FRACTION = 0.45
SHORT_RAMP_FRACTION, LONG_RAMP_FRACTION = 0.06, 0.08  # of noisy breaths; the rest get a triangle
RESET_FRACTION = 0.35  # of the breaths without noise: the integral starts at zero
REFILL_FRACTION = 0.93


class Controllers:
    """One controller per breath, vectorized over breaths. Arrays have shape (breaths,)."""

    def __init__(
        self,
        rng: np.random.Generator,
        breath_count: int,
        non_pi_fraction: float,
        off_list_fraction: float,
    ) -> None:
        has_noise = rng.random(breath_count) < NOISY_FRACTION
        self._kp, self._ki = _draw_gains(rng, has_noise)
        self._target = rng.choice(rig.TARGETS, breath_count)

        controller_draw = rng.random(breath_count)
        self._is_non_pi = controller_draw < non_pi_fraction
        self._perturb_gains(rng, controller_draw > 1 - off_list_fraction)
        self._non_pi_parameters = rng.uniform(0, 1, (4, breath_count))

        self.is_reset = ~has_noise & (rng.random(breath_count) < RESET_FRACTION)
        initial_integral = rng.normal(np.where(has_noise, -0.7, 0), np.where(has_noise, 0.5, 0.9))
        self._integral = np.where(self.is_reset, 0, initial_integral)
        self._has_refill = rng.random(breath_count) < REFILL_FRACTION

        # A ramp is the falling side of a triangle whose apex is at time zero.
        shape_draw = rng.random(breath_count)
        is_long_ramp = shape_draw < LONG_RAMP_FRACTION
        is_ramp = shape_draw < LONG_RAMP_FRACTION + SHORT_RAMP_FRACTION
        self._apex = np.where(is_ramp, 0, rng.uniform(0.1, 0.95, breath_count))
        self._height = has_noise * rng.uniform(
            np.where(is_ramp, 0, -25), np.where(is_ramp, 100, 35)
        )
        self._half_width = rng.uniform(0.05, 0.28, breath_count)
        self._half_width[is_long_ramp] = rng.uniform(0.4, 1.5, is_long_ramp.sum())

    def compute_u_in(self, pressure: np.ndarray, clock: np.ndarray, dt: np.ndarray) -> np.ndarray:
        """Update the integral and return u_in. `dt` is the seconds since the last step, or 0."""
        rise = np.minimum(1, rig.TARGET_RISES_PER_SECOND * clock)
        error = rig.PEEP + (self._target - rig.PEEP) * rise - pressure
        self._integral += dt / (dt + rig.INTEGRAL_SECONDS) * (error - self._integral)
        noise = self._height * np.maximum(0, 1 - np.abs(clock - self._apex) / self._half_width)
        pi_u_in = np.clip(self._kp * error + self._ki * self._integral, 0, rig.U_IN_MAX) + noise
        inhale_u_in = np.where(self._is_non_pi, self._compute_non_pi_u_in(error, clock), pi_u_in)

        refill_seconds = np.maximum(0, clock - rig.REFILL_START)
        exhale_u_in = (
            self._has_refill * rig.REFILL_U_IN * (1 - np.exp(-rig.REFILL_RATE * refill_seconds))
        )
        u_in = np.where(clock > rig.INHALE_SECONDS, exhale_u_in, inhale_u_in)
        return np.clip(u_in, 0, rig.U_IN_MAX)

    def _compute_non_pi_u_in(self, error: np.ndarray, clock: np.ndarray) -> np.ndarray:
        """Return a saturating function of `error`, an open-loop decay, or a constant."""
        kind_draw, amplitude, curvature, bias = self._non_pi_parameters
        saturating = 60 * amplitude * np.tanh(error / (5 + 20 * curvature)) + 4 * bias
        decay = 50 * amplitude * np.exp(-8 * curvature * clock) + 4 * bias
        return np.select(
            [kind_draw < 0.6, kind_draw < 0.9], [saturating, decay], np.floor(20 * amplitude)
        )

    def _perturb_gains(self, rng: np.random.Generator, breath_mask: np.ndarray) -> None:
        """Add an offset to one of kp, ki and the target in each breath of `breath_mask`.

        Half of the offsets are round numbers, which are the hardest for the matcher to reject.
        """
        breath_count = len(breath_mask)
        parameter_index = rng.integers(3, size=breath_count)
        round_offset = rng.choice([0.05, 0.25, 0.5, 1.5, 11.0], breath_count)
        offset = np.where(rng.random(breath_count) < 0.5, round_offset, rng.random(breath_count))
        for index, values in enumerate((self._kp, self._ki, self._target)):
            values += offset * (breath_mask & (parameter_index == index))


def _draw_gains(rng: np.random.Generator, has_noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return kp and ki: from `rig.NOISY_GAINS` where `has_noise`, and else from `rig.GAINS`."""
    breath_count = len(has_noise)
    weights = np.where(np.equal(rig.GAINS, 0.01), 0.15, 1)
    noiseless_gains = rng.choice(rig.GAINS, (2, breath_count), p=weights / weights.sum())
    kp, ki = np.where(has_noise, rng.choice(rig.NOISY_GAINS, breath_count).T, noiseless_gains)
    return kp, ki
