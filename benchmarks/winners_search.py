"""The winners' search in NumPy: the benchmark's baseline and the tests' reference implementation.

It tries every gain against every level, and requires full precision. Like the winners' script, it
omits step 0 and every clipped step.
"""

import itertools
from typing import NamedTuple

import numpy as np

from vpp import rig
from vpp.data.breaths import Breaths

GRID = rig.convert_to_pressure(np.arange(rig.LEVEL_COUNT))
GAINS = [gain for gain in rig.GAINS if gain != 0.01]  # the winners' list
TOLERANCE = 1e-11  # cmH₂O
SEARCH_RADIUS = 80  # levels on each side of the anchor's, for the two searched steps


class Inhale(NamedTuple):
    time: np.ndarray
    u_in: np.ndarray  # NaN at step 0 and at clipped steps
    weight: np.ndarray


def match_breaths(breaths: Breaths) -> np.ndarray:
    """Return the decoded pressure or NaN for each row of `breaths`, (rows,)."""
    pressure = np.full(len(breaths.u_in), np.nan)
    for start, stop in itertools.pairwise(breaths.bounds):
        rows = start + np.flatnonzero(breaths.scored[start:stop])
        time = rig.round_to_tick(breaths.time_step[rows])
        u_in, dt = breaths.u_in[rows], np.diff(time, prepend=0)
        is_usable = (u_in > 0) & (u_in < rig.U_IN_MAX) & (rows > start)
        inhale = Inhale(time, np.where(is_usable, u_in, np.nan), dt / (dt + rig.INTEGRAL_SECONDS))
        pressure[rows] = match_inhale(inhale)
    return pressure


def match_inhale(inhale: Inhale) -> np.ndarray:
    for kp, target in itertools.product(GAINS[1:], rig.TARGETS):
        pressure = target - inhale.u_in / kp
        decoded = pressure[~np.isnan(pressure)]
        if len(set(decoded)) > 2 and is_on_grid(decoded).all():
            return rig.snap_to_grid(pressure)

    pressure, integral = np.full((2, len(inhale.time)), np.nan)
    if gains := find_gains(inhale):
        match_pairs(inhale, gains, pressure, integral)
        for direction in (1, -1):
            match_triangles(inhale, gains, pressure, integral, direction)
    return pressure


def is_on_grid(pressure: np.ndarray) -> np.ndarray:
    return np.abs(pressure - rig.snap_to_grid(pressure)) < TOLERANCE


def compute_next_pressure(
    inhale: Inhale, gains: tuple, t: int, previous_pressure: np.ndarray
) -> np.ndarray:
    """Return the pressure at step `t` for each candidate `previous_pressure` at step t − 1."""
    kp, ki, target = gains
    integral = (inhale.u_in[t - 1] - kp * (target - previous_pressure)) / ki
    weight = inhale.weight[t]
    return target - (inhale.u_in[t] - ki * (1 - weight) * integral) / (kp + ki * weight)


def find_gains(inhale: Inhale) -> tuple | None:
    """Return gains that put three adjacent steps on the grid at different levels, or None."""
    for t in np.flatnonzero(~np.isnan(inhale.u_in[:-2] + inhale.u_in[1:-1] + inhale.u_in[2:])) + 1:
        for kp, ki in itertools.product(GAINS, GAINS[1:]):
            second = compute_next_pressure(
                inhale, (kp, ki, np.array(rig.TARGETS)[:, None]), t, GRID
            )
            for row, column in np.argwhere(is_on_grid(second)):
                gains, snapped = (kp, ki, rig.TARGETS[row]), rig.snap_to_grid(second[row, column])
                third = compute_next_pressure(inhale, gains, t + 1, snapped)
                if is_on_grid(third) and abs(third - snapped) > TOLERANCE:
                    return gains
    return None


def match_pairs(inhale: Inhale, gains: tuple, pressure: np.ndarray, integral: np.ndarray) -> None:
    kp, ki, target = gains
    for t in range(2, len(pressure)):
        next_pressure = compute_next_pressure(inhale, gains, t, GRID)
        if len(hits := np.flatnonzero(is_on_grid(next_pressure))):
            pressure[t] = rig.snap_to_grid(next_pressure[hits[0]])
            if kp:
                pressure[t - 1] = GRID[hits[0]]
    integral[:] = (inhale.u_in - kp * (target - pressure)) / ki


def match_triangles(
    inhale: Inhale, gains: tuple, pressure: np.ndarray, integral: np.ndarray, direction: int
) -> None:
    """From a decoded step, search two levels and solve for a third that keeps the noise linear."""
    kp, ki, target = gains
    if direction < 0 and kp == 0:
        return  # with kp = 0, the backward equation omits the step's own level

    def advance_controller(t: int, level: np.ndarray | float, state: np.ndarray) -> tuple:
        """Return the integral and the noise at step `t`, and the next step's initial state."""
        error, weight = target - level, inhale.weight[t]
        current_integral = state + weight * (error - state) if direction > 0 else state
        next_state = (
            current_integral
            if direction > 0
            else (current_integral - weight * error) / (1 - weight)
        )
        return current_integral, inhale.u_in[t] - kp * error - ki * current_integral, next_state

    for anchor in range(len(pressure))[::direction]:
        line = anchor + direction * np.arange(1, 4)
        if not 0 < line[2] < len(pressure) or not np.isnan(pressure[line[2]]):
            continue
        if np.isnan(pressure[anchor] + inhale.u_in[line].sum()):
            continue
        state = integral[anchor]
        if direction < 0:
            state = advance_controller(anchor, pressure[anchor], state)[2]
        nearby_pressures = GRID[np.abs(GRID - pressure[anchor]) < SEARCH_RADIUS * rig.PRESSURE_STEP]
        first_candidates, second_candidates = (
            nearby_pressures if np.isnan(pressure[t]) else pressure[[t]] for t in line[:2]
        )
        _, first, next_state = advance_controller(line[0], first_candidates[:, None], state)
        _, second, next_state = advance_controller(line[1], second_candidates, next_state)
        time = inhale.time[line]
        third = second + (second - first) * (time[2] - time[1]) / (time[1] - time[0])
        noise_slope = kp + ki * inhale.weight[line[2]] * (direction > 0)  # per cmH₂O
        solved = (third - advance_controller(line[2], 0.0, next_state)[1]) / noise_slope
        if len(hits := np.argwhere(is_on_grid(solved))) == 1:
            row, column = hits[0]
            pressure[line] = (
                first_candidates[row],
                second_candidates[column],
                rig.snap_to_grid(solved[row, column]),
            )
            for t in line:
                integral[t], _, state = advance_controller(t, pressure[t], state)
