"""The public DataFrame API. Results have the index and the row order of their input."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from vpp import simulator
from vpp.data.breaths import Breaths
from vpp.errors import InputError, InputWarning
from vpp.evaluation.metrics import compute_mae
from vpp.inference.coverage import Coverage, assess_coverage
from vpp.inference.details import get_prediction_columns, list_interval_warnings
from vpp.inference.fill import fill_from_prior
from vpp.matcher.batch import get_match_columns, match_shards
from vpp.simulator.timing import format_simulation_mismatch, is_simulated
from vpp.store import locate_model
from vpp.tables import get_breath_columns, parse_frame, read_breaths, to_table
from vpp.tables.writing import Columns

if TYPE_CHECKING:
    from vpp.predictor import Predictor


def read(
    path: Path | str, *, extra_columns: Sequence[str] = (), fold_column: str | None = None
) -> pd.DataFrame:
    """Return the validated table at `path`, in any supported format, with standard columns.

    It also has the `extra_columns` and the `fold_column` that a recipe may need.
    """
    names = [extra_columns] if isinstance(extra_columns, str) else extra_columns
    breaths = read_breaths(Path(path).expanduser(), extra_columns=names, fold_column=fold_column)
    columns = dict(get_breath_columns(breaths))
    if fold_column and breaths.fold is not None:
        columns[fold_column] = breaths.repeat_per_step(breaths.fold)
    return to_table(breaths, columns).to_pandas()


def simulate(breaths: int, seed: int = 0) -> pd.DataFrame:
    """Return a table of `breaths` simulated breaths, with pressures. `seed` fixes its content."""
    simulated = simulator.simulate(breaths, seed)
    return to_table(simulated, get_breath_columns(simulated)).to_pandas()


def match(
    frame: pd.DataFrame, prior: ArrayLike | None = None, *, fill: bool = False
) -> pd.DataFrame:
    """Return the pressures that `u_in` determines exactly; `pressure` is NaN in other rows.

    `prior` is a predicted pressure for each row, and enables a second, wider search. With `fill`,
    the result is a complete submission, `id` and `pressure`: unmatched rows get `prior`, corrected
    from the neighbouring matches, bounded and snapped to the sensor's grid.
    """
    if fill and prior is None:
        raise InputError("`fill` requires `prior`, a predicted pressure for each row; got None.")
    breaths = parse_frame(frame, ignore_pressure=True)
    prior_pressure = None if prior is None else _validate_row_values(prior, frame, "prior")
    if fill and prior_pressure is not None:
        pressure, _ = fill_from_prior(breaths, prior_pressure[breaths.row])
        return align_with_frame(frame, breaths, {"pressure": pressure})
    [(_, matches)] = match_shards([breaths], prior_pressure)
    return align_with_frame(frame, breaths, get_match_columns(matches))


def load(folder: Path | str, device: str = "cpu", *, trust_code: bool = False) -> "Predictor":
    """Return the predictor on `device` of `folder`: a directory, a run's name or `latest`.

    A model with a user's code needs `trust_code`, unless it is in the default store.
    """
    from vpp.predictor import Predictor  # imports torch, which nothing else here needs

    return Predictor.load(locate_model(folder), device, trust_code=trust_code)


def predict(
    frame: pd.DataFrame,
    model: "Predictor | Path | str",
    *,
    details: bool = False,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Return `id` and `pressure` for every row, from a predictor or what `load` accepts.

    `details` adds `method`, and the 90% prediction interval from `lower` to `upper`.

    The result's `attrs` hold `matched_share`, the matched fraction of the frame's scored steps,
    and `warnings`, each of which is also issued as an `InputWarning`. `trust_code` is as in `load`.
    """
    result, coverage = predict_with_coverage(
        frame, model, "The frame", details=details, trust_code=trust_code
    )
    result.attrs.update(matched_share=coverage.matched_fraction, warnings=coverage.warnings)
    for message in coverage.warnings:
        warnings.warn(message, InputWarning, stacklevel=2)
    return result


def predict_with_coverage(
    frame: pd.DataFrame,
    model: "Predictor | Path | str",
    name: str,
    *,
    details: bool = False,
    trust_code: bool = False,
) -> tuple[pd.DataFrame, Coverage]:
    """Predict as `predict` does, but leave reporting to the caller. Messages use `name`."""
    breaths = parse_frame(frame, name=name, ignore_pressure=True)
    predictor = load(model, trust_code=trust_code) if isinstance(model, Path | str) else model
    if columns := predictor.manifest.input_profile.extra_columns:
        breaths = parse_frame(frame, name=name, ignore_pressure=True, extra_columns=columns)
    prediction = predictor.predict(breaths, name=name, details=details)
    coverage = assess_coverage(predictor.manifest.match_profile, breaths, prediction.matched, name)
    if predictor.manifest.simulated and not is_simulated(breaths):
        coverage.warnings.append(format_simulation_mismatch("The model", "the input"))
    if details:
        coverage.warnings.extend(list_interval_warnings(predictor.manifest))
    return align_with_frame(frame, breaths, get_prediction_columns(prediction)), coverage


def score(frame: pd.DataFrame, pressure: ArrayLike) -> float:
    """Return the MAE over the inhale of `pressure`, which has a value for each row of `frame`."""
    breaths = parse_frame(frame, need_pressure=True)
    return compute_mae(breaths, _validate_row_values(pressure, frame, "pressure")[breaths.row])


def align_with_frame(frame: pd.DataFrame, breaths: Breaths, columns: Columns) -> pd.DataFrame:
    """Return `id` and `columns` with the row order and the index of `frame`."""
    return to_table(breaths, columns).to_pandas(use_threads=False).set_axis(frame.index)


def _validate_row_values(values: ArrayLike, frame: pd.DataFrame, name: str) -> np.ndarray:
    if isinstance(values, pd.Series) and not values.index.equals(frame.index):
        raise InputError(
            f"`{name}` must have the same index as the frame; got a different index. Reindex it, "
            f"or pass {name}.to_numpy() to align by position."
        )
    array = np.asarray(values, np.float64)
    if array.shape != (len(frame),) or not np.isfinite(array).all():
        raise InputError(
            f"`{name}` must hold one finite number for each of {len(frame):,} rows; got shape "
            f"{array.shape} with {np.count_nonzero(~np.isfinite(array)):,} non-finite values."
        )
    return array
