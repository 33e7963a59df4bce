"""The matcher's public functions."""

from copy import deepcopy

import numpy as np

from vpp import rig
from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.matcher.acceptance import MAX_ERROR_PROBABILITY
from vpp.matcher.decode import MAX_INHALE_STEPS, KernelInputs, KernelOutputs, decode_breaths
from vpp.matcher.jit import get_cache_directory, to_kernel_array
from vpp.matcher.lattice import create_lattice
from vpp.matcher.matches import Matches, Method
from vpp.matcher.steps import STEP_DTYPE

_DEFAULT_SCALE = 0.2  # the prior's MAE, in cmH₂O
_MIN_SCALE = 0.05  # smaller values of `scale` are raised to this


def describe_compilation() -> str | None:
    """Return a progress message if the next match must compile the matcher, or else None."""
    if decode_breaths.signatures or any(get_cache_directory().glob("decode*.nbc")):  # type: ignore[attr-defined]
        return None
    return "Compiling the matcher. That happens once, and can take a minute."


def match_blind(breaths: Breaths) -> Matches:
    """Return the pressures that can be decoded from the valve inputs of `breaths` alone."""
    return _run_kernel(breaths, Matches.create_empty(breaths.length))


def match_like_winners(breaths: Breaths) -> Matches:
    """Return baseline matches from the winners' methods only: proportional, PI and noise lines."""
    return _run_kernel(breaths, Matches.create_empty(breaths.length), all_methods=False)


def match_guided(
    breaths: Breaths,
    matches: Matches,
    guide: np.ndarray,
    scale: np.ndarray | None = None,
    *,
    max_error_probability: float = MAX_ERROR_PROBABILITY,
) -> Matches:
    """Return a copy of `matches` with the further pressures decoded by searching near a prediction.

    `guide` is a predicted pressure for each row of `breaths`, (rows,), and `scale` is its expected
    absolute error in cmH₂O. Rows where either is not finite have no prior. A larger
    `max_error_probability` loosens the acceptance rule, so the new matches are no longer exact.

    Raises `InputError` if `guide` or `matches` is not aligned with `breaths`.
    """
    if np.shape(guide) != breaths.u_in.shape:
        raise InputError(
            f"guide must have one row for each row of breaths, shape {breaths.u_in.shape}; "
            f"got {np.shape(guide)}."
        )
    if not np.array_equal(matches.length, breaths.length):
        raise InputError(
            f"matches must have one row for each row of breaths, with lengths {breaths.length}; "
            f"got {matches.length}."
        )
    breath_index = breaths.repeat_per_step(np.arange(len(breaths)))
    incomplete = np.unique(breath_index[breaths.scored & ~matches.matched])
    # Without an integral, a clipped step has no effect on later steps.
    incomplete = incomplete[matches.ki[incomplete] != 0]
    rows = breaths.get_row_indices(incomplete)

    prior_pressure = np.asarray(guide, np.float64)[rows]
    error = np.broadcast_to(_DEFAULT_SCALE if scale is None else scale, breaths.u_in.shape)[rows]
    level = rig.convert_to_level(np.clip(prior_pressure, rig.PRESSURE_MIN, rig.PRESSURE_MAX))
    std = np.sqrt(2) * np.clip(error, _MIN_SCALE, rig.PRESSURE_MAX) / rig.PRESSURE_STEP
    decoded = _run_kernel(
        breaths.take(incomplete),
        matches.take(incomplete),
        prior_level=np.where(np.isfinite(prior_pressure) & np.isfinite(error), level, np.nan),
        prior_std=to_kernel_array(std, np.float64),
        max_error_probability=max_error_probability,
    )

    merged = deepcopy(matches)
    is_new = decoded.matched & ~matches.matched[rows]
    merged.pressure[rows[is_new]] = decoded.pressure[is_new]
    merged.method[rows[is_new]] = Method.GUIDED
    merged.lower[rows] = np.where(decoded.matched, -np.inf, decoded.lower)
    merged.upper[rows] = np.where(decoded.matched, np.inf, decoded.upper)
    for name in ("kp", "ki", "target"):
        values = getattr(merged, name)
        values[incomplete] = np.fmax(values[incomplete], getattr(decoded, name))
    return merged


def _run_kernel(
    breaths: Breaths,
    matches: Matches,
    *,
    prior_level: np.ndarray | None = None,
    prior_std: np.ndarray | None = None,
    all_methods: bool = True,
    max_error_probability: float = MAX_ERROR_PROBABILITY,
) -> Matches:
    """Decode `breaths` into `matches` in place, and return `matches`."""
    no_prior = np.full(len(breaths.u_in), np.nan)
    inputs = KernelInputs(
        breath_bounds=to_kernel_array(breaths.bounds, np.int64),
        time_step=to_kernel_array(breaths.time_step, np.float64),
        u_in=to_kernel_array(breaths.u_in, np.float64),
        u_out=to_kernel_array(breaths.u_out, np.bool_),
        prior_level=no_prior if prior_level is None else prior_level,
        prior_std=no_prior if prior_std is None else prior_std,
    )
    outputs = KernelOutputs(*(getattr(matches, name) for name in KernelOutputs._fields))
    workspace = np.zeros(MAX_INHALE_STEPS, STEP_DTYPE)
    workspace["max_error_probability"] = max_error_probability
    decode_breaths(inputs, outputs, workspace, create_lattice(), all_methods)
    return matches
