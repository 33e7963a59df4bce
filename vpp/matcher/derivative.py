"""Tests that exclude a derivative term, which the decoders would read as a shift in level.

With jump[t] = level[t] − level[t−1], a derivative term adds −kd·S·jump[t] to the output, where S
is the sensor's step. A term per second is the same on a regular time grid, and fits no decoder on
an irregular one.
"""

from vpp import rig
from vpp.matcher.bounds import violates_control_law
from vpp.matcher.jit import register_function
from vpp.matcher.matches import Method
from vpp.matcher.runs import compute_weight_tolerance
from vpp.matcher.steps import Gains, Steps, compute_error, compute_level, has_level, is_unclipped

_MIN_LARGE_JUMP = 20  # levels; two successive jumps of this size are rarely equal
# A breath that clips every few steps fits many values of kd/kp, and real breaths with a large kp
# do. So a kd per step above _MAX_USUAL_KD counts only if its fit is unlikely to be a coincidence.
_MAX_USUAL_KD, _MAX_COINCIDENCE_PROBABILITY = 5.0, 0.1
_MAX_RATIO_DENOMINATOR = 5
_MIN_RATIO_PROBABILITY = 1e-3
_MAX_RESTING_JUMP = 8.0
# A step raises the level by at most _MAX_RISE_LEVELS·(1 + the largest of the last three u_in).
_MAX_RISE_LEVELS = 15


@register_function
def can_exclude_derivative_term(steps: Steps, gains: Gains) -> bool:
    """Return whether the decoded levels are inconsistent with a nonzero kd."""
    return _can_exclude_pid(steps, gains) if gains.ki > 0 else _can_exclude_pd(steps, gains)


@register_function
def _can_exclude_pid(steps: Steps, gains: Gains) -> bool:
    """Return whether the points (level, jump) of linked unclipped steps span two directions.

    A PI law fits a PID controller's output only while jump = α·level + β, with one α for the
    breath and one β for each linked segment. A line of noise can absorb a change of β, but not
    two changes in succession. If the law holds at every step, one large or changed jump suffices.
    """
    previous, previous_jump_change = -1, 0
    first_level_change, first_jump_change = 0, 0
    has_unlikely_jump = False
    for t in range(1, len(steps)):
        step = steps[t]
        if not (step.is_linked and steps[t - 1].is_linked):
            previous, previous_jump_change = -1, 0
            continue
        if not (is_unclipped(step) and has_level(step) and has_level(steps[t - 1])):
            continue
        if _is_bridged(steps, gains, t):
            continue
        if abs(_get_jump(steps, t)) >= _MIN_LARGE_JUMP:
            has_unlikely_jump |= _has_distinct_weights(steps, gains, t, t - 1)
        if previous >= 0:
            level_change = step.level - steps[previous].level
            jump_change = _get_jump(steps, t) - _get_jump(steps, previous)
            has_noise = Method.NOISE.value in (step.method, steps[previous].method)
            is_evidence = not has_noise or jump_change * previous_jump_change != 0
            previous_jump_change = jump_change
            if is_evidence and _has_distinct_weights(steps, gains, t, previous):
                if level_change * first_jump_change != jump_change * first_level_change:
                    return True
                has_unlikely_jump |= jump_change != 0
                if level_change or jump_change:
                    first_level_change, first_jump_change = level_change, jump_change
        previous = t
    return has_unlikely_jump and not violates_control_law(steps)


@register_function
def _is_bridged(steps: Steps, gains: Gains, t: int) -> bool:
    """Return whether step `t` was decoded inside a gap, with an output that the law doesn't fit."""
    step = steps[t]
    residual = step.output - gains.kp * compute_error(step, gains, step.level) - step.integral_term
    tolerance = 2 * (step.output_tolerance + step.integral_term_tolerance) + 1e-9
    return step.method == Method.GAP.value and abs(residual) > tolerance


@register_function
def _has_distinct_weights(steps: Steps, gains: Gains, t: int, other: int) -> bool:
    """Return whether a shift of one level would fit the two steps measurably differently."""
    tolerance = (steps[t].output_tolerance + steps[other].output_tolerance) / rig.PRESSURE_STEP
    tolerance = tolerance / (gains.kp + gains.ki) + compute_weight_tolerance(steps, t)
    return abs(steps[t].weight - steps[other].weight) > tolerance


@register_function
def _can_exclude_pd(steps: Steps, gains: Gains) -> bool:
    """Return whether no ratio kd/kp = p/q gives the decoded levels from integer true levels.

    A PD controller's output equals a proportional controller's at level + (p/q)·jump.
    """
    max_jump = 0
    for t in range(1, len(steps)):
        if has_level(steps[t]) and has_level(steps[t - 1]):
            max_jump = max(max_jump, abs(_get_jump(steps, t)))
    max_numerator = max_jump + 1 if max_jump else rig.LEVEL_COUNT
    for denominator in range(1, _MAX_RATIO_DENOMINATOR + 1):
        for numerator in range(1, max_numerator + 1):
            is_reduced = True
            for divisor in range(2, denominator + 1):
                is_reduced &= numerator % divisor != 0 or denominator % divisor != 0
            if is_reduced and _is_pd_plausible(steps, gains, numerator, denominator):
                return False
    return True


@register_function
def _is_pd_plausible(steps: Steps, gains: Gains, numerator: int, denominator: int) -> bool:
    """Return whether kd/kp = `numerator`/`denominator` is plausible for the whole inhale.

    The interval of true levels is propagated through each clipped step and each decoded run.
    """
    ratio = numerator / denominator
    min_level, max_level, probability = 0, rig.LEVEL_COUNT - 1, 1.0
    coincidence_probability, t = 1.0, 1
    while t < len(steps):
        step = steps[t]
        if not has_level(step):
            max_u_in = max(steps[t - 1].u_in, steps[max(0, t - 2)].u_in, steps[max(0, t - 3)].u_in)
            if max_u_in < rig.U_IN_MAX:
                max_level = min(
                    rig.LEVEL_COUNT - 1, max_level + int(_MAX_RISE_LEVELS * (1 + max_u_in))
                )
            else:
                max_level = rig.LEVEL_COUNT - 1
            if step.u_in == 0 and step.rise == 1:
                min_level = (
                    int((compute_level(step, gains, 0.0) + ratio * min_level) / (1 + ratio)) + 1
                )
            else:
                min_level = 0
            t += 1
            continue
        stop = t + 1
        while stop < len(steps) and has_level(steps[stop]):
            stop += 1
        if t == 1 and has_level(steps[0]):
            # The lung is at rest, so the term is zero at step 0 unless it carries over from the
            # previous breath. Allow for that where the run is long enough to show it.
            max_jump = int(min(_MAX_RESTING_JUMP, (1.0 + ratio) ** (stop - t) / 16))
            min_level = max(0, steps[0].level - int(ratio * max_jump))
            max_level = min(rig.LEVEL_COUNT - 1, steps[0].level + int(ratio * max_jump))
        fit_probability = (1.0 / (numerator + denominator)) ** (stop - t)
        coincidence_probability *= min(1.0, (max_level - min_level + 1) * fit_probability)
        min_level, max_level, jump_count = _propagate_run(
            steps[t:stop], min_level, max_level, numerator, denominator
        )
        # Each nonzero true jump is a multiple of the denominator only by coincidence.
        probability /= float(denominator) ** jump_count
        if min_level > max_level or probability < _MIN_RATIO_PROBABILITY:
            return False
        t = stop
    is_usual = ratio * gains.kp <= _MAX_USUAL_KD
    return is_usual or coincidence_probability <= _MAX_COINCIDENCE_PROBABILITY


@register_function
def _propagate_run(
    run: Steps, min_level: int, max_level: int, numerator: int, denominator: int
) -> tuple[int, int, int]:
    """Solve (p + q)·level[t] = q·decoded[t] + p·level[t−1] in integers along `run`.

    The true level before the run is from `min_level` to `max_level`. Returns the minimum and
    maximum true level at its end (an empty interval if there is no solution), and the minimum
    number of nonzero true jumps.
    """
    modulus = numerator + denominator
    min_end, max_end, min_jump_count = rig.LEVEL_COUNT, -1, len(run)
    start = min_level + (run[0].level - min_level) % modulus
    for level in range(start, max_level + 1, modulus):
        jump_count, t = 0, 0
        while t < len(run) and (run[t].level - level) % modulus == 0:
            jump_count += run[t].level != level
            level += denominator * ((run[t].level - level) // modulus)
            t += 1
        if t == len(run):
            min_end, max_end = min(min_end, level), max(max_end, level)
            min_jump_count = min(min_jump_count, jump_count)
    return min_end, max_end, min_jump_count


@register_function
def _get_jump(steps: Steps, t: int) -> int:
    return steps[t].level - steps[t - 1].level
