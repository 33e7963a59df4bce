"""The predictions reader selects a column only if the choice is unambiguous."""

import numpy as np
import pytest

from vpp.errors import InputError
from vpp.tables import read_predictions


@pytest.fixture
def read_column(valid_breaths, tmp_path):
    """Return a function that saves a DataFrame and reads predictions from it."""

    def save_and_read(table, labelled=True, **options):
        table.to_csv(tmp_path / "p.csv")
        breaths = valid_breaths if labelled else valid_breaths.without_pressure()
        return read_predictions(
            tmp_path / "p.csv", breaths, name="p.csv", breaths_name="truth.csv", **options
        )

    return save_and_read


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("column", ["preds", "lstm"])
def test_true_pressure_beside_another_column_is_ambiguous(
    labelled, column, frame, valid_breaths, read_column
):
    table = frame.assign(fold=1, **{column: frame.pressure + 1})
    with pytest.raises(InputError, match=f"pressure, {column}.*--column"):
        read_column(table, labelled)
    np.testing.assert_array_equal(
        read_column(table, labelled, column=column), valid_breaths.pressure + 1
    )
    np.testing.assert_array_equal(
        read_column(table, labelled, column="pressure"), valid_breaths.pressure
    )


def test_prediction_like_column_name_is_ambiguous(frame, read_column):
    with pytest.raises(InputError, match="pressure, y_pred"):
        read_column(frame[["id"]].assign(pressure=0, y_pred=frame.pressure))


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    "other_columns",
    [
        [],
        ["index"],
        ["method", "kp", "ki", "target"],
        ["fold", "method", "lower", "upper"],
        ["breath_id", "R", "C", "time_step", "u_in", "u_out"],
    ],
)
def test_known_columns_are_not_candidates(
    labelled, other_columns, frame, valid_breaths, read_column
):
    table = frame[["id", "pressure"]].assign(**dict.fromkeys(other_columns, 1))
    np.testing.assert_array_equal(read_column(table, labelled), valid_breaths.pressure)


def test_features_beside_predicted_pressure_are_not_candidates(frame, valid_breaths, read_column):
    table = frame.assign(pressure=frame.pressure + 1, area=0)
    np.testing.assert_array_equal(read_column(table), valid_breaths.pressure + 1)


def test_missing_column_error_names_option(frame, read_column):
    with pytest.raises(InputError, match=r"lacks the column pressure.*preds.*--column"):
        read_column(frame[["id"]].assign(preds=1))
    with pytest.raises(InputError, match="lacks the column preds"):
        read_column(frame, column="preds")
    with pytest.raises(InputError, match="--column must name"):
        read_column(frame, column="ID")
