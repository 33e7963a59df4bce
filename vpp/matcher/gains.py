"""Search for a PI controller's gains by table lookup.

In terms of the jump in level, with a = weight[t], a link (see runs.py) is

    ((output[t] − (1 − a)·output[t−1])/S + kp·(1 − a)·jump)/a = (kp + ki)·((target − P0)/S − level)

where pressure = P0 + S·level. In hundredths, (kp + ki)·level is an integer, so the fractional part
of the left side, its phase, depends only on kp + ki and the target. Each candidate kp and jump then
takes one lookup in a sorted table, instead of a trial of every ki and target.
"""

import numpy as np

from vpp import rig
from vpp.matcher.acceptance import (
    OUTSIDE_GAIN_LIST,
    FitEvidence,
    can_identify_gains,
    can_separate_gains,
    compute_shift_p_value,
    is_significant,
)
from vpp.matcher.gaps import decode_gaps
from vpp.matcher.jit import register_function
from vpp.matcher.lattice import Lattice
from vpp.matcher.noise_lines import is_on_falling_line
from vpp.matcher.runs import compute_weight_tolerance, decode_runs, propagate_links
from vpp.matcher.steps import (
    NO_GAINS,
    PRESSURE_TOLERANCE,
    Gains,
    Steps,
    convert_to_level,
    is_unclipped,
    reset_decoded_state,
)

# Most breaths have a small jump somewhere, so every pair is searched narrowly first.
_NARROW_JUMP, _WIDE_JUMP = 12, 450
_MAX_PAIR_COUNT = 40
_CANDIDATE_COUNT = float(_MAX_PAIR_COUNT * 2 * _WIDE_JUMP * len(rig.GAINS) ** 2 * len(rig.TARGETS))
_MAX_TRIAL_P_VALUE = 1e-7  # a run's gains are tried on all steps below this p-value
# The search budget for one breath, in calls of propagate_links.
_SEARCH_BUDGET, _TRIAL_COST_PER_STEP = 700_000, 400

_BUCKET_COUNT = 1024
_KP = np.array(rig.GAINS)
_GAIN_SCALE = 100.0  # makes kp + ki an integer


def _build_tables() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the phase, ki and target tables, sorted by phase, and each bucket's start index.

    Each table has one row per kp. The phases cover two periods, so that a window can wrap past 1.
    """
    ki, target = (grid.ravel() for grid in np.meshgrid(rig.GAINS[1:], rig.TARGETS))
    gain_sum = np.rint(_GAIN_SCALE * (_KP[:, None] + ki))
    phase = gain_sum * (target - rig.PRESSURE_MIN) / rig.PRESSURE_STEP % 1
    order = np.tile(np.argsort(phase, axis=1), 2)
    phase = np.sort(phase, axis=1)
    starts = [np.searchsorted(row, np.arange(_BUCKET_COUNT + 1) / _BUCKET_COUNT) for row in phase]
    phase = np.hstack([phase, phase + 1, np.full((len(_KP), 1), np.inf)])
    return phase, ki[order], target[order], np.array(starts, np.uint8)


_PHASE, _KI, _TARGET, _BUCKET_START = _build_tables()


@register_function
def find_pi_gains(steps: Steps, lattice: Lattice, all_methods: bool) -> Gains:
    """Return the identified gains, with the unclipped runs of `steps` decoded, or `NO_GAINS`."""
    budget = _SEARCH_BUDGET
    for max_jump in (_NARROW_JUMP, _WIDE_JUMP):
        for t in range(2, min(len(steps), _MAX_PAIR_COUNT)):
            if _should_search_pair(steps, t, max_jump):
                gains, budget = _search_pair(steps, t, max_jump, budget, lattice, all_methods)
                if budget <= 0 or not np.isnan(gains.kp):
                    return gains
    return NO_GAINS


@register_function
def _search_pair(
    steps: Steps, t: int, max_jump: int, budget: int, lattice: Lattice, all_methods: bool
) -> tuple[Gains, int]:
    """Try every kp and jump for steps t − 1 and t. Return the gains and the remaining budget."""
    for row in range(len(_KP)):
        kp = _KP[row]
        intercept, per_jump, tolerance = _compute_left_side(steps, t, kp, max_jump)
        window, jump_limit = min(0.5, _GAIN_SCALE * tolerance), max_jump if kp else 0
        for jump in range(-jump_limit, jump_limit + 1):
            left_side = intercept + per_jump * jump
            min_phase = _GAIN_SCALE * left_side - window
            min_phase -= np.floor(min_phase)
            entry = int(_BUCKET_START[row, int(min_phase * _BUCKET_COUNT)])
            while _PHASE[row, entry] < min_phase:
                entry += 1
            while _PHASE[row, entry] <= min_phase + 2 * window:
                gains = Gains(kp, _KI[row, entry], _TARGET[row, entry])
                entry, budget = entry + 1, budget - 1
                if _is_run_start(steps, gains, t, left_side, jump):
                    if _try_gains(steps, gains, lattice, all_methods):
                        return gains, budget
                    budget -= _TRIAL_COST_PER_STEP * len(steps)
                if budget <= 0:
                    return NO_GAINS, budget
    return NO_GAINS, budget


@register_function
def _should_search_pair(steps: Steps, t: int, max_jump: int) -> bool:
    if not _can_resolve_target(steps, t):
        return False
    if _is_run_end(steps, t):  # an isolated pair fits every split of kp + ki, so try it last
        return max_jump == _WIDE_JUMP
    # One pair per run suffices, so the wide search samples every fourth pair.
    is_sampled = max_jump == _NARROW_JUMP or t % 4 == 2 or not is_unclipped(steps[t - 2])
    return is_sampled and not is_on_falling_line(steps, t - 1, t)


@register_function
def _is_run_end(steps: Steps, t: int) -> bool:
    return t + 1 == len(steps) or not is_unclipped(steps[t + 1])


@register_function
def _can_resolve_target(steps: Steps, t: int) -> bool:
    """Return whether steps t − 1 and t are unclipped and precise enough to identify any target."""
    tolerance = steps[t].output_tolerance + steps[t - 1].output_tolerance
    shift_tolerance = tolerance / (2 * rig.GAINS[-1] * steps[t].weight * rig.PRESSURE_STEP)
    are_unclipped = is_unclipped(steps[t]) and is_unclipped(steps[t - 1]) and steps[t].weight > 0
    return are_unclipped and is_significant(
        steps, compute_shift_p_value(shift_tolerance), OUTSIDE_GAIN_LIST
    )


@register_function
def _compute_left_side(
    steps: Steps, t: int, kp: float, max_jump: int
) -> tuple[float, float, float]:
    """Return the left side at jump = 0, its increment per level of jump, and its tolerance."""
    previous, step = steps[t - 1], steps[t]
    scale = step.weight * rig.PRESSURE_STEP
    intercept = (step.output - (1 - step.weight) * previous.output) / scale
    per_jump = kp * (1 - step.weight) / step.weight
    tolerance = (
        step.output_tolerance + previous.output_tolerance + 2 * (kp + 1) * PRESSURE_TOLERANCE
    )
    weight_sensitivity = abs(step.output - previous.output) + kp * max_jump * rig.PRESSURE_STEP
    tolerance += compute_weight_tolerance(steps, t) * weight_sensitivity / step.weight
    return intercept, per_jump, tolerance / scale + 1e-10


@register_function
def _is_run_start(steps: Steps, gains: Gains, t: int, left_side: float, jump: int) -> bool:
    """Return whether `gains` and `jump` give a significant run from step t − 1."""
    level = convert_to_level(gains.target) - left_side / (gains.kp + gains.ki)
    if not 0 <= np.rint(level) - jump < rig.LEVEL_COUNT:
        return False
    run = propagate_links(steps, gains, t - 1, int(np.rint(level)) - jump)
    return run.p_value <= _MAX_TRIAL_P_VALUE and (run.last > t or _is_run_end(steps, t))


@register_function
def _try_gains(steps: Steps, gains: Gains, lattice: Lattice, all_methods: bool) -> bool:
    """Decode `steps` with `gains`. Return whether they are identified; if not, reset `steps`."""
    evidence = decode_runs(steps, gains)
    if all_methods and evidence.p_value < 1 and not can_separate_gains(steps):
        # A gap can separate kp from ki. A noise line cannot: its offset absorbs a wrong split.
        evidence = FitEvidence(
            evidence.p_value * decode_gaps(steps, gains, lattice), evidence.shift_tolerance
        )
    if can_separate_gains(steps) and can_identify_gains(steps, evidence, _CANDIDATE_COUNT):
        return True
    reset_decoded_state(steps)
    return False
