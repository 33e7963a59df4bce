"""Checks for data faults that the table reader accepts because each value is valid."""

from collections.abc import Iterator

import numpy as np

from vpp import matcher, rig
from vpp.data.breaths import Breaths, sample_breaths
from vpp.data.measurements import measure_breaths
from vpp.data.profile import RIG_PROFILE
from vpp.data.validation import find_violations
from vpp.doctor.finding import Finding
from vpp.doctor.shift import check_shift
from vpp.features.duplicates import PREFIX_STEPS, compute_fingerprints, find_duplicates
from vpp.rig import is_on_sensor_grid
from vpp.training.folds import describe_fold_leakage


def check_data(train: Breaths, test: Breaths | None) -> Iterator[Finding]:
    """Yield the findings for the labelled breaths `train` and, if given, for `test`."""
    for role, breaths in {"train": train, "test": test}.items():
        if breaths is not None:
            yield check_ranges(breaths, role)
            yield check_precision(breaths, role)
    yield check_sensor(train)
    yield check_label_alignment(sample_breaths(train))
    if train.fold is not None:
        yield check_folds(train)
    if test is not None:
        yield check_shared_breaths(train, test)


def check_ranges(breaths: Breaths, role: str) -> Finding:
    """Return a warning if `breaths` violate the rig's input profile. `role` is train or test."""
    check = f"ranges ({role})"
    violations = [v for v in find_violations(RIG_PROFILE, breaths) if v.column not in ("R", "C")]
    if violations:
        details = "; ".join(v.describe(breaths, "the rig's breaths") for v in violations)
        advice = "Undo any scaling, resampling or recoding: the matcher needs the raw values."
        return Finding(check, "warn", f"Unlike the rig: {details}.", advice)
    period_seconds = np.median(measure_breaths(sample_breaths(breaths)).period_seconds)
    detail = (
        f"{len(breaths):,} breaths of up to {breaths.length.max()} steps, {period_seconds:.4f} s "
        f"apart; u_in from {breaths.u_in.min():.3g} to {breaths.u_in.max():.3g}."
    )
    return Finding(check, "ok", detail)


def check_precision(breaths: Breaths, role: str) -> Finding:
    """Return a warning if the precision of `breaths` reduces matches. `role` is train or test."""
    precision = matcher.describe_precision(breaths)
    check = f"precision ({role})"
    if precision.costs_matches:
        advice = "Keep u_in and time_step as float64, and save them at full precision."
        return Finding(check, "warn", precision.description, advice)
    return Finding(check, "ok", precision.description)


def check_sensor(train: Breaths) -> Finding:
    """Return a warning if the scored pressures of `train` are off the rig's sensor grid."""
    pressure = train.truth[train.scored]
    pressure_range = f"Pressures from {pressure.min():.2f} to {pressure.max():.2f}"
    if is_on_sensor_grid(pressure):
        return Finding(
            "sensor", "ok", f"{pressure_range}, on the rig's grid of {rig.LEVEL_COUNT} levels."
        )
    advice = (
        "They are rounded, scaled or from another sensor, so predictions will be neither matched "
        "nor snapped. If they came from the rig, use the original file."
    )
    return Finding("sensor", "warn", f"{pressure_range}, off the rig's grid.", advice)


def check_label_alignment(train: Breaths) -> Finding:
    """Return a failure if the pressures of `train` are shifted in time against its inputs.

    The matcher never reads the pressure column, so its output is an independent reference.
    """
    decoded = matcher.match_blind(train.without_pressure()).pressure
    advice = "The pressure column is shifted against the inputs. Recreate the file, joining on id."
    return check_shift("label alignment", "decoded pressures", train, decoded, advice)


def check_folds(train: Breaths) -> Finding:
    """Return a warning if the user's own folds of `train` separate copies of a breath."""
    for warning in describe_fold_leakage(train):
        return Finding("folds", "warn", warning)
    return Finding("folds", "ok", "No breath has a copy in another fold of fold_column.")


def check_shared_breaths(train: Breaths, test: Breaths) -> Finding:
    """Return a warning if a breath of `test` duplicates one of `train`.

    Breaths are compared by content, since the competition's test ids restart at 1.
    """
    is_duplicate = find_duplicates(compute_fingerprints(test), compute_fingerprints(train))
    # Distinct breaths with a constant u_in can have equal values.
    has_varying_input = np.ptp(test.pad_to_window(test.u_in, PREFIX_STEPS), axis=1) > 0
    shared_ids = test.breath_id[is_duplicate & has_varying_input]
    if not len(shared_ids):
        return Finding("shared breaths", "ok", "No test breath is a copy of a training breath.")
    return Finding(
        "shared breaths",
        "warn",
        f"{len(shared_ids):,} of {len(test):,} test breaths are also training breaths; "
        f"the first is breath_id {shared_ids[0]}.",
        "This is data leakage: their MAE is optimistic. Remove them from one of the files.",
    )
