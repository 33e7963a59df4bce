from dataclasses import fields

import numpy as np
import pytest

from vpp.simulator import simulate
from vpp.tables import get_breath_columns, to_table


@pytest.fixture
def valid_breaths():
    return simulate(4, seed=3)


@pytest.fixture
def frame(valid_breaths):
    return (
        to_table(valid_breaths, get_breath_columns(valid_breaths))
        .to_pandas()
        .astype({"R": int, "C": int})
    )


@pytest.fixture
def assert_breaths_equal():
    """Return a function that compares two Breaths field by field."""

    def assert_equal(actual, expected, exclude=()):
        for name in {field.name for field in fields(expected)} - set(exclude):
            np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name)

    return assert_equal
