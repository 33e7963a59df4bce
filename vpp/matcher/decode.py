"""The main kernel, which applies every decoding method to each breath."""

from typing import Any, NamedTuple

import numpy as np

from vpp import rig
from vpp.matcher.bounds import bound_pressures
from vpp.matcher.clock import find_clock_offset, is_regular_grid
from vpp.matcher.derivative import can_exclude_derivative_term
from vpp.matcher.first_step import decode_first_step, decode_zero_integral_start
from vpp.matcher.gains import find_pi_gains
from vpp.matcher.gaps import bridge_noise, decode_gaps
from vpp.matcher.jit import compile_kernel, register_function
from vpp.matcher.lattice import Lattice
from vpp.matcher.matches import Method
from vpp.matcher.noise import decode_noise
from vpp.matcher.noise_lines import subtract_ramp
from vpp.matcher.precision import (
    compute_tolerance,
    measure_precision,
    measure_time_tolerance,
    round_to_tick,
)
from vpp.matcher.proportional import find_proportional_gains
from vpp.matcher.runs import decode_runs
from vpp.matcher.steps import (
    NO_GAINS,
    Gains,
    Steps,
    can_have_noise,
    convert_to_pressure,
    has_level,
    reset_decoded_state,
    subtract_noise,
)

MAX_INHALE_STEPS = 256  # the rig's inhales have at most 32 steps


class KernelInputs(NamedTuple):
    """Input columns, (rows,). Breath b has rows breath_bounds[b] to breath_bounds[b + 1]."""

    breath_bounds: Any
    time_step: Any
    u_in: Any
    u_out: Any
    prior_level: Any  # a level, or NaN
    prior_std: Any


class KernelOutputs(NamedTuple):
    """The fields of `Matches`. Gains that are not NaN on entry are used without a search."""

    pressure: Any
    method: Any
    lower: Any
    upper: Any
    kp: Any
    ki: Any
    target: Any
    clock_offset: Any


@compile_kernel
def decode_breaths(
    inputs: KernelInputs,
    outputs: KernelOutputs,
    workspace: Steps,
    lattice: Lattice,
    all_methods: bool,
) -> None:
    """Decode every breath of `inputs` into `outputs`, using `workspace` and `lattice` as scratch.

    If `all_methods` is false, use only the winners' methods: proportional, PI and noise lines.
    """
    for breath_index in range(len(inputs.breath_bounds) - 1):
        start = inputs.breath_bounds[breath_index]
        step_count, offset = _load_inhale(inputs, breath_index, workspace)
        steps = workspace[:step_count]
        if step_count < 2:
            continue
        if not all_methods:
            steps[0].output = np.nan

        known_gains = Gains(
            outputs.kp[breath_index], outputs.ki[breath_index], outputs.target[breath_index]
        )
        gains, has_ramp = find_proportional_gains(steps), False
        times = inputs.time_step[start : start + step_count]
        if np.isnan(gains.kp) and not is_regular_grid(times, steps[0].time_tolerance):
            gains, has_ramp = _decode_pi_runs(steps, known_gains, lattice, all_methods)
        if not np.isnan(gains.kp):
            _decode_remaining_steps(steps, gains, lattice, all_methods, has_ramp)
            if all_methods and not can_exclude_derivative_term(steps, gains):
                gains = NO_GAINS
                reset_decoded_state(steps)
        if not np.isnan(gains.kp):
            if all_methods and not has_ramp:
                bound_pressures(steps, gains, outputs.lower[start:], outputs.upper[start:])
            if np.isnan(offset) and has_level(steps[0]) and steps[0].rise < 1:
                offset = round_to_tick(steps[0].rise / rig.TARGET_RISES_PER_SECOND) - steps[0].time

        outputs.kp[breath_index], outputs.ki[breath_index], outputs.target[breath_index] = gains
        outputs.clock_offset[breath_index] = offset if all_methods else np.nan
        for t in range(step_count):
            step = steps[t]
            if has_level(step):
                outputs.pressure[start + t] = convert_to_pressure(step.level)
                method = step.method if t else Method.FIRST_STEP.value
                outputs.method[start + t] = Method.RAMP.value if has_ramp else method


@register_function
def _decode_pi_runs(
    steps: Steps, known_gains: Gains, lattice: Lattice, all_methods: bool
) -> tuple[Gains, bool]:
    """Find or verify the PI gains and decode the unclipped runs.

    Returns the gains, or NaN, and whether a long noise ramp was subtracted first.
    """
    gains = NO_GAINS
    for has_ramp in (False, True):
        if has_ramp and not (all_methods and subtract_ramp(steps)):
            break
        if np.isnan(known_gains.kp):
            gains = find_pi_gains(steps, lattice, all_methods)
        elif decode_runs(steps, known_gains).p_value < 1:
            gains = known_gains
        if not np.isnan(gains.kp):
            return gains, has_ramp
    return gains, False


@register_function
def _decode_remaining_steps(
    steps: Steps, gains: Gains, lattice: Lattice, all_methods: bool, has_ramp: bool
) -> None:
    """Decode the steps outside the unclipped runs: noise, gaps and step 0."""
    if gains.ki > 0:
        if can_have_noise(gains) and not has_ramp:  # a breath has at most one noise pulse
            decode_noise(steps, gains, lattice, all_methods)
        if all_methods:
            decode_zero_integral_start(steps, gains, lattice)
            decode_gaps(steps, gains, lattice)
            bridge_noise(steps, gains, lattice)
    if all_methods:
        decode_first_step(steps, gains)


@register_function
def _load_inhale(inputs: KernelInputs, breath_index: int, workspace: Steps) -> tuple[int, float]:
    """Copy one breath's inhale into `workspace`, and return its step count and clock offset."""
    start, stop = inputs.breath_bounds[breath_index], inputs.breath_bounds[breath_index + 1]
    time_step, u_in = inputs.time_step[start:stop], inputs.u_in[start:stop]
    precision = measure_precision(u_in)
    time_tolerance = measure_time_tolerance(time_step)
    offset, is_offset_exact = find_clock_offset(time_step, u_in, precision, time_tolerance)

    t = 0
    while t < min(len(u_in), len(workspace)) and not inputs.u_out[start + t]:
        step = workspace[t]
        step.time = time_step[t] if time_tolerance else round_to_tick(time_step[t])
        step.time_tolerance = time_tolerance
        dt = step.time - workspace[t - 1].time if t else 0.0
        if t and not dt > 0:
            break
        step.weight = dt / (dt + rig.INTEGRAL_SECONDS)
        step.rise = 1.0
        if step.time * rig.TARGET_RISES_PER_SECOND < 1:
            rise = rig.TARGET_RISES_PER_SECOND * (step.time + offset)
            step.rise = min(1.0, rise) if is_offset_exact else np.nan
        step.u_in, step.u_in_tolerance = u_in[t], compute_tolerance(u_in[t], precision)
        step.prior_level = inputs.prior_level[start + t]
        step.prior_std = inputs.prior_std[start + t]
        subtract_noise(step, 0.0, 0.0)
        t += 1
    reset_decoded_state(workspace[:t])
    return t, offset
