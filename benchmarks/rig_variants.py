"""Simulated breaths from variants of the rig: a regular time grid, or a PID controller."""

from dataclasses import replace

import numpy as np

from vpp import rig
from vpp.data.breaths import Breaths
from vpp.simulator import simulate
from vpp.simulator.lungs import LungModel


def simulate_variant(
    breath_count: int,
    *,
    time_step: np.ndarray | None = None,
    kd: float | np.ndarray = 0.0,
    per_second: bool = False,
    on_measurement: bool = False,
    seed: int = 0,
) -> Breaths:
    """Return breaths from a closed-loop PID controller with the rig's values of kp, ki and target.

    Args:
        time_step: (80,) or (breath_count, 80). Defaults to the rig's irregular times.
        kd: The derivative gain, a scalar or (breath_count,).
        per_second: Divide the derivative term's difference by dt.
        on_measurement: Differentiate the pressure instead of the error.
    """
    template = simulate(breath_count, seed)
    times = template.time_step.reshape(breath_count, -1)
    times = (times if time_step is None else np.broadcast_to(time_step, times.shape)).T
    rng = np.random.default_rng([seed, 1])
    clock = times + rng.integers(0, 130_000, breath_count) * rig.CLOCK_TICK

    has_noise = rng.random(breath_count) < 0.3
    noisy_gains = rng.choice(rig.NOISY_GAINS, breath_count).T
    kp, ki = np.where(has_noise, noisy_gains, rng.choice(rig.GAINS, (2, breath_count)))
    apex, half_width, height = rng.uniform([0.1, 0.05, -25], [0.95, 0.28, 35], (breath_count, 3)).T
    noise = has_noise * height * np.maximum(0, 1 - np.abs(clock - apex) / half_width)
    rise = np.minimum(1, rig.TARGET_RISES_PER_SECOND * clock)
    target = rig.PEEP + (rng.choice(rig.TARGETS, breath_count) - rig.PEEP) * rise

    u_out = clock > rig.INHALE_SECONDS
    refill_seconds = np.maximum(0, clock - rig.REFILL_START)
    u_in = rig.REFILL_U_IN * (1 - np.exp(-rig.REFILL_RATE * refill_seconds))
    pressure = np.empty_like(clock)
    lungs, integral = LungModel(rng, breath_count), rng.normal(0, 0.9, breath_count)
    for t in range(len(clock)):
        pressure[t] = rig.snap_to_grid(lungs.pressure)
        error, derivative = target[t] - pressure[t], 0.0
        if t:
            dt = times[t] - times[t - 1]
            integral += dt / (dt + rig.INTEGRAL_SECONDS) * (error - integral)
            previous_error = target[t if on_measurement else t - 1] - pressure[t - 1]
            derivative = (error - previous_error) / (dt if per_second else 1)
        output = np.clip(kp * error + ki * integral + kd * derivative, 0, rig.U_IN_MAX)
        u_in[t] = np.where(u_out[t], u_in[t], np.clip(output + noise[t], 0, rig.U_IN_MAX))
        lungs.advance_step(u_in[t], u_out[t])

    columns = {"time_step": times, "u_in": u_in, "u_out": u_out, "pressure": pressure}
    return replace(
        template,
        resistance=lungs.resistance,
        compliance=lungs.compliance,
        **{name: values.T.ravel() for name, values in columns.items()},
    )
