"""Conformal prediction intervals: pressure ± quantile × scale.

The scale is a log-linear model of the absolute out-of-fold residual. The quantile is that of
residual ÷ scale, on breaths that the scale was not fitted to.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from vpp.data.breaths import Breaths
from vpp.data.precision import FULL_DIGITS, count_digits
from vpp.inference.interval_features import compute_scale_features, select_unmatched_rows
from vpp.inference.prediction import Prediction
from vpp.matcher.matches import Matches
from vpp.rig import PRESSURE_MAX, PRESSURE_MIN, PRESSURE_STEP, snap_to_grid

NOMINAL_COVERAGE = 0.9
MAX_CALIBRATION_BREATHS = 4096
MIN_CALIBRATION_BREATHS = 10  # with an unmatched step; fewer have no finite conformal quantile
FOLD_COUNT = 5
_RIDGE_PENALTY = 10.0  # in breaths, on standardized features
_ITERATION_COUNT = 12
_MAX_ERROR_RATIO = 8  # of error to scale, which limits the influence of an outlier
# Files give a sensor level with slightly different digits, which must not decide its coverage.
GRID_TOLERANCE = 1e-9


class Residuals(NamedTuple):
    """The calibration data: one item for each unmatched scored step."""

    features: np.ndarray  # (steps, features)
    absolute_error: np.ndarray  # (steps,)
    breath_index: np.ndarray  # (steps,)
    feature_names: list[str]
    unit: float

    @classmethod
    def collect(cls, train: Breaths, out_of_fold: Prediction, snap: bool) -> Self:
        """Return the residuals of `out_of_fold`. With `snap`, pressures are sensor levels."""
        rows = select_unmatched_rows(train, out_of_fold)
        truth = snap_to_grid(train.truth[rows]) if snap else train.truth[rows]
        # About one sensor level on the rig's data, in any units.
        unit = PRESSURE_STEP if snap else float(out_of_fold.pressure[train.scored].std() / 128) or 1
        features = compute_scale_features(train, out_of_fold, unit)
        return cls(
            np.column_stack(list(features.values())),
            np.abs(out_of_fold.pressure[rows] - truth),
            np.searchsorted(train.bounds, rows, side="right") - 1,
            list(features),
            unit,
        )

    @property
    def breath_count(self) -> int:
        return len(np.unique(self.breath_index))

    def select_steps(self, mask: np.ndarray) -> Self:
        return self._replace(
            features=self.features[mask],
            absolute_error=self.absolute_error[mask],
            breath_index=self.breath_index[mask],
        )

    def get_fold_masks(self) -> list[np.ndarray]:
        """Return the steps of each of FOLD_COUNT folds of whole breaths."""
        breath_rank = np.unique(self.breath_index, return_inverse=True)[1]
        return [breath_rank % FOLD_COUNT == fold for fold in range(FOLD_COUNT)]


class ErrorScale(BaseModel):
    """log(scale) = clip(intercept + Σ coefficient × feature), within the range seen in fitting."""

    unit: Annotated[FiniteFloat, Field(gt=0)]
    intercept: FiniteFloat
    coefficients: dict[str, FiniteFloat]  # by the names in `compute_scale_features`
    log_range: tuple[FiniteFloat, FiniteFloat]

    @classmethod
    def fit(cls, residuals: Residuals) -> Self:
        """Fit the mean of absolute error + unit: a gamma regression with a ridge penalty."""
        features, target = residuals.features, residuals.absolute_error + residuals.unit
        mean, std = features.mean(axis=0), np.maximum(features.std(axis=0), 0.1)
        design = np.column_stack([np.ones(len(target)), (features - mean) / std])
        penalty = np.full(design.shape[1], _RIDGE_PENALTY * len(target) / residuals.breath_count)
        penalty[0] = 0
        inverse = np.linalg.inv(design.T @ design + np.diag(penalty))
        weights = inverse @ (np.log(target) @ design)
        for _ in range(_ITERATION_COUNT):  # Fisher scoring, from the least-squares solution
            ratio = np.minimum(target / np.exp(design @ weights), _MAX_ERROR_RATIO)
            weights += inverse @ ((ratio - 1) @ design - penalty * weights)
        fitted, slopes = design @ weights, weights[1:] / std
        return cls(
            unit=residuals.unit,
            intercept=weights[0] - slopes @ mean,
            coefficients=dict(zip(residuals.feature_names, slopes, strict=True)),
            log_range=(fitted.min(), fitted.max()),
        )

    def predict_scale(self, features: np.ndarray) -> np.ndarray:
        """Return (steps,) for `features` of shape (steps, coefficients)."""
        # Not a matrix product, whose rounding would depend on the other rows.
        terms = features * list(self.coefficients.values())
        return np.exp(np.clip(self.intercept + terms.sum(axis=1), *self.log_range))


class IntervalModel(BaseModel):
    """The calibration for inputs with at least `digits` significant digits."""

    digits: int = FULL_DIGITS
    scale: ErrorScale
    quantile: Annotated[FiniteFloat, Field(gt=0)]

    @classmethod
    def fit(cls, residuals: Residuals, digits: int = FULL_DIGITS) -> Self:
        scores = residuals.absolute_error + residuals.unit
        for mask in residuals.get_fold_masks():
            fold_scale = ErrorScale.fit(residuals.select_steps(~mask))
            scores[mask] /= fold_scale.predict_scale(residuals.features[mask])
        quantile = compute_conformal_quantile(scores, residuals.breath_count)
        return cls(digits=digits, scale=ErrorScale.fit(residuals), quantile=quantile)

    def compute_half_width(self, features: np.ndarray, snap: bool) -> np.ndarray:
        """Return (steps,). With `snap`, it is rounded down to a multiple of the grid step."""
        width = np.maximum(self.quantile * self.scale.predict_scale(features) - self.scale.unit, 0)
        if not snap:
            return width
        return np.floor(width / PRESSURE_STEP + GRID_TOLERANCE) * PRESSURE_STEP + GRID_TOLERANCE


def compute_conformal_quantile(scores: np.ndarray, breath_count: int) -> float:
    """Return the quantile of `scores`, corrected for a sample of `breath_count` breaths."""
    level = min(1, NOMINAL_COVERAGE * (1 + 1 / breath_count))
    return float(np.quantile(scores, level, method="higher"))


def add_intervals(
    models: Sequence[IntervalModel],
    breaths: Breaths,
    prediction: Prediction,
    matches: Matches,
    *,
    snap: bool,
    window: int,
    has_few_matches: bool = False,
) -> Prediction:
    """Return `prediction` with `lower` and `upper`, from `models` in order of decreasing precision.

    Both equal the pressure where it is matched. They are NaN in the other rows if there are no
    `models`, and in rows that no network predicts: the exhale, and steps from `window` on.
    """
    half_width = np.where(prediction.matched, 0, np.nan)
    rows = select_unmatched_rows(breaths, prediction)
    if models:
        model_index = _select_models(models, breaths, prediction, has_few_matches)[rows]
        for index in np.unique(model_index):
            model, mask = models[index], model_index == index
            features = compute_scale_features(breaths, prediction, model.scale.unit)
            columns = np.column_stack([features[name][mask] for name in model.scale.coefficients])
            half_width[rows[mask]] = model.compute_half_width(columns, snap)
        half_width[rows[breaths.step[rows] >= window]] = np.nan

    pressure = prediction.pressure
    min_pressure, max_pressure = (PRESSURE_MIN, PRESSURE_MAX) if snap else (-np.inf, np.inf)
    min_bound = np.maximum(matches.lower, min_pressure) - GRID_TOLERANCE
    max_bound = np.minimum(matches.upper, max_pressure) + GRID_TOLERANCE
    return replace(
        prediction,
        lower=np.clip(min_bound, pressure - half_width, pressure),
        upper=np.clip(max_bound, pressure, pressure + half_width),
    )


def _select_models(
    models: Sequence[IntervalModel], breaths: Breaths, prediction: Prediction, has_few_matches: bool
) -> np.ndarray:
    """Return (rows,): the index of the first model with no more digits than the row's breath."""
    index = (count_digits(breaths)[:, None] < [model.digits for model in models[:-1]]).sum(axis=1)
    if has_few_matches:
        # Something other than rounding prevents these matches, with the same effect on the errors.
        has_match = np.logical_or.reduceat(prediction.matched, breaths.bounds[:-1])
        index[(index == 0) & ~has_match] = len(models) - 1
    return breaths.repeat_per_step(index)
