"""Detection of a time shift between estimated and true pressures."""

import numpy as np

from vpp.data.breaths import Breaths
from vpp.doctor.finding import Finding

SHIFTS = (0, -1, 1, -2, 2)
MIN_STEPS = 20
MAX_SHIFTED_MAE_RATIO = 0.7  # a shift is reported if it multiplies the MAE by less than this


def check_shift(
    check: str, estimate_name: str, breaths: Breaths, estimate: np.ndarray, advice: str
) -> Finding:
    """Return a finding named `check`, which fails with `advice` if a shift lowers the MAE.

    `estimate` has shape (rows,) like the pressures of `breaths`, with NaN for missing values.
    `estimate_name` is its plural name in the message.
    """
    max_shift, step = max(SHIFTS), breaths.step
    is_interior = (step >= max_shift) & (step < breaths.repeat_per_step(breaths.length) - max_shift)
    rows = np.flatnonzero(is_interior & breaths.scored & ~np.isnan(estimate))
    if len(rows) < MIN_STEPS:
        return Finding(check, "skip", f"Needs {MIN_STEPS} {estimate_name}; found {len(rows)}.")
    maes = {
        shift: np.nanmean(abs(estimate[rows] - breaths.truth[rows + shift])) for shift in SHIFTS
    }
    best_shift = min(maes, key=maes.__getitem__)
    if maes[best_shift] >= MAX_SHIFTED_MAE_RATIO * maes[0]:
        detail = (
            f"No shift of up to {max_shift} steps lowers the MAE of the {estimate_name} "
            f"by over {1 - MAX_SHIFTED_MAE_RATIO:.0%}."
        )
        return Finding(check, "ok", detail)
    distance = f"{abs(best_shift)} step{'s' * (abs(best_shift) > 1)}"
    detail = (
        f"The {estimate_name} are shifted: they fit the pressures {distance} "
        f"{'later' if best_shift > 0 else 'earlier'} "
        f"(MAE {maes[best_shift]:.3f}, against {maes[0]:.3f} unshifted)."
    )
    return Finding(check, "fail", detail, advice)
