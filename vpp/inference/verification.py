"""Compare what the installed code computes with a stored probe, one stage at a time.

Each check raises IncompatibleModelError, naming the column, network or stage that differs.
"""

from collections.abc import Sequence

import numpy as np

from vpp import matcher
from vpp.inference.manifest import Manifest
from vpp.inference.member import Member
from vpp.inference.probe import Probe, compute_columns, compute_output, match_with_true_prior
from vpp.models.batch import Batch
from vpp.models.threads import map_on_threads
from vpp.serialization import IncompatibleModelError, reject_on_error

FEATURE_TOLERANCE = 1e-6  # relative; float64 values rounded to float32 differ by at most 1.2e-7
FLOAT64_TOLERANCE = 1e-9
MATCH_TOLERANCE = 1e-6
MATCH_FIELDS = ("pressure", "kp", "ki", "target", "clock_offset")


def verify_probe(probe: Probe, manifest: Manifest, members: Sequence[Member]) -> None:
    check_features(probe, members)
    check_networks(probe, dict(enumerate(members)))
    check_postprocessing(probe, manifest)
    if manifest.match:
        check_matcher(probe)


def check_features(probe: Probe, members: Sequence[Member]) -> None:
    """Check the columns that `members` read, within their windows, against `probe.features`."""
    inputs = [(m.trial.feature_set, m.window, m.column_names) for m in members]
    for feature_set, window, column_names in dict.fromkeys(inputs):
        features = feature_set.key
        with reject_on_error(f"computing feature set {features!r}"):
            columns = compute_columns(probe.breaths, feature_set, window)
        if missing := [name for name in column_names if name not in columns]:
            raise IncompatibleModelError(
                f"feature set {features!r} no longer has {_format_columns(missing)}"
            )
        stored = probe.features.get(features, {})
        if changed := [
            name
            for name in column_names
            if name in stored and not _is_same_column(columns[name], stored[name], window)
        ]:
            raise IncompatibleModelError(
                f"feature set {features!r} computes different values for "
                f"{_format_columns(changed)}. To keep stored models working, add a changed "
                "feature under a new column name"
            )


def check_networks(probe: Probe, members: dict[int, Member]) -> None:
    """Check `members`, keyed by their index in `probe.outputs`."""

    def check_member(item: tuple[int, Batch]) -> None:
        index, batch = item
        network, tolerance = members[index].trial.network, probe.tolerances[index]
        subject = f"network {network.name!r} (architecture {network.architecture!r})"
        with reject_on_error(f"running {subject}"):
            difference = _compute_max_difference(
                compute_output(members[index], batch), probe.outputs[index]
            )
        if difference > tolerance:
            raise IncompatibleModelError(
                f"the output of {subject} differs from the stored output by {difference:.3g}; "
                f"the tolerance is {tolerance:.3g}"
            )

    batches = probe.build_batches(list(members.values()))
    map_on_threads(check_member, list(zip(members, batches, strict=True)))


def check_postprocessing(probe: Probe, manifest: Manifest) -> None:
    with reject_on_error("post-processing"):
        stages = probe.compute_stages(manifest)
        differences = {
            name: _compute_max_difference(stages[name], stored) / max(1, np.abs(stored).max())
            for name, stored in probe.stages.items()
        }
    for name, difference in differences.items():
        if difference > FLOAT64_TOLERANCE:
            raise IncompatibleModelError(
                "the post-processing (blend, exhale curve, match override and snapping) gives "
                f"different pressures from the stored network outputs, first in stage {name!r}"
            )


def check_matcher(probe: Probe) -> None:
    """Check the values that both matchers decode. Decoding more or fewer steps is compatible."""
    with reject_on_error("the matcher"):
        blind_matches = matcher.match_blind(probe.breaths.without_pressure())
        guided_matches = match_with_true_prior(probe.breaths, blind_matches)
    stored = probe.guided_matches  # includes the blind matches
    for matches in (blind_matches, guided_matches):
        # NaN, for a value that either side didn't decode, compares as false.
        conflicts = {
            name: np.abs(getattr(matches, name) - getattr(stored, name)) for name in MATCH_FIELDS
        }
        # A bound may become tighter or looser, but must not exclude the true pressure.
        truth = probe.breaths.truth
        was_valid = (stored.lower <= truth + MATCH_TOLERANCE) & (
            truth - MATCH_TOLERANCE <= stored.upper
        )
        conflicts["bounds"] = np.maximum(matches.lower - truth, truth - matches.upper)[was_valid]
        for name, difference in conflicts.items():
            if (difference > MATCH_TOLERANCE).any():
                raise IncompatibleModelError(
                    f"the matcher decodes different values of {name!r}, by up to "
                    f"{np.nanmax(difference):.3g}"
                )


def _is_same_column(actual: np.ndarray, stored: np.ndarray, window: int) -> bool:
    expected = stored[:, :window] if stored.ndim == 2 else stored
    if actual.shape != expected.shape:
        return False
    # The absolute term covers values that cancel to nearly zero.
    scale = np.abs(expected).max(where=np.isfinite(expected), initial=1e-3)
    return np.allclose(actual, expected, FEATURE_TOLERANCE, FLOAT64_TOLERANCE * scale, True)


def _compute_max_difference(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the largest absolute difference; infinite if only one side is NaN anywhere."""
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    difference = np.abs(actual[differs] - expected[differs])
    return float(np.nan_to_num(difference, nan=np.inf).max(initial=0))


def _format_columns(names: Sequence[str]) -> str:
    return f"column{'s' * (len(names) > 1)} {', '.join(map(repr, names))}"
