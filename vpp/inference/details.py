"""The output columns of a prediction, with or without its details."""

from vpp.inference.intervals import MIN_CALIBRATION_BREATHS
from vpp.inference.manifest import Manifest
from vpp.inference.prediction import Prediction
from vpp.matcher.batch import get_method_column
from vpp.tables.writing import Columns


def get_prediction_columns(prediction: Prediction) -> Columns:
    """Return `pressure` and, if `prediction` has details, `method`, `lower` and `upper`."""
    if prediction.lower is None or prediction.upper is None:
        return {"pressure": prediction.pressure}
    return {
        "pressure": prediction.pressure,
        "method": get_method_column(prediction.method),
        "lower": prediction.lower,
        "upper": prediction.upper,
    }


def list_interval_warnings(manifest: Manifest) -> list[str]:
    """Return a warning if the model of `manifest` has no calibration, with the way to get one."""
    if manifest.intervals:
        return []
    cause = (
        "it was saved without one, as by release 0.1.0. To get intervals, train it again with "
        "`vpp run`."
        if manifest.intervals is None
        else f"fewer than {MIN_CALIBRATION_BREATHS} training breaths had an unmatched step. To get "
        "intervals, train on more breaths."
    )
    return [f"lower and upper are empty in unmatched rows: the model has no calibration; {cause}"]
