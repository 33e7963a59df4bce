"""From the members' outputs to final pressures: blend, override, snap and match again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vpp import matcher
from vpp.data.breaths import Breaths
from vpp.inference.coverage import has_few_matches
from vpp.inference.ensembling import apply_matches, blend_outputs
from vpp.inference.intervals import add_intervals
from vpp.inference.manifest import Manifest
from vpp.inference.prediction import Prediction
from vpp.inference.refinement import PredictSubset, refine_prediction
from vpp.matcher.matches import Matches
from vpp.rig import snap_to_grid


def postprocess_outputs(
    manifest: Manifest,
    breaths: Breaths,
    matches: Matches,
    outputs: Sequence[np.ndarray],
    *,
    held_out: np.ndarray | None = None,
    guided_matches: Matches | None = None,
    predict_subset: PredictSubset | None = None,
    details: bool = False,
) -> Prediction:
    """Return the prediction for `breaths` from their blind `matches` and the members' `outputs`.

    Args:
        outputs: For each member, (2, breaths, window): before and after filling gaps.
        held_out: For an out-of-fold prediction, (members, breaths): the eligible members.
        guided_matches: Replaces the result of the second match, which then doesn't run.
        predict_subset: Runs the networks again, which refinement requires.
        details: Whether to add the prediction intervals.
    """
    overridden = override_outputs(manifest, breaths, matches, outputs, held_out)
    refined = is_probable = None
    if manifest.match and manifest.refinement and predict_subset:
        matches, refined, is_probable = refine_prediction(
            manifest.refinement, breaths, matches, overridden, predict_subset
        )
    elif manifest.match:
        matches = guided_matches or matcher.match_guided(breaths, matches, overridden)
    prediction = build_prediction(
        overridden,
        matches,
        snap=manifest.snap,
        match=manifest.match,
        refined=refined,
        is_probable=is_probable,
    )
    if held_out is None and not details:
        return prediction

    base = _blend_stage(manifest, outputs, 0, held_out)
    with_base = replace(prediction, base_pressure=manifest.exhale.extend(breaths, base))
    if not details:
        return with_base
    detailed = add_intervals(
        manifest.intervals or [],
        breaths,
        with_base,
        matches,
        snap=manifest.snap,
        window=base.shape[1],
        has_few_matches=has_few_matches(manifest.match_profile, breaths, matches.matched),
    )
    return replace(detailed, base_pressure=None) if held_out is None else detailed


def override_outputs(
    manifest: Manifest,
    breaths: Breaths,
    matches: Matches,
    outputs: Sequence[np.ndarray],
    held_out: np.ndarray | None,
) -> np.ndarray:
    """Return (rows,): the blend of `outputs`, overridden by `matches` and their bounds."""
    filled = _blend_stage(manifest, outputs, 1, held_out)
    matched = breaths.pad_to_window(matches.pressure, filled.shape[1], np.nan)
    inhale = np.where(np.isnan(matched), filled, matched)
    return apply_matches(manifest.exhale.extend(breaths, inhale), matches)


def build_prediction(
    overridden: np.ndarray,
    matches: Matches,
    *,
    snap: bool,
    match: bool,
    refined: np.ndarray | None = None,
    is_probable: np.ndarray | None = None,
) -> Prediction:
    """Return the prediction from (rows,) `overridden` and, if `match`, the final `matches`.

    `refined` and `is_probable` come from `refine_prediction`. The final pressure then uses
    `refined` at the unmatched steps.
    """
    snapped = snap_to_grid(overridden) if snap else overridden
    estimate = overridden if refined is None else refined
    return Prediction(
        length=matches.length,
        overridden=overridden,
        snapped=snapped,
        pressure=snap_to_grid(apply_matches(estimate, matches)) if match else snapped,
        method=matches.method,
        is_probable=is_probable,
    )


def _blend_stage(
    manifest: Manifest, outputs: Sequence[np.ndarray], stage: int, held_out: np.ndarray | None
) -> np.ndarray:
    """Return (breaths, window): the blend before (`stage` 0) or after (1) filling gaps."""
    eligible = np.ones((len(outputs), outputs[0].shape[1]), bool) if held_out is None else held_out
    return blend_outputs(manifest.groups, [output[stage] for output in outputs], eligible)
