"""A file's rounding is detected, and reproduced on other breaths."""

from dataclasses import replace

import numpy as np
import pytest

from vpp.data.precision import (
    FLOAT32,
    count_digits,
    find_precision_loss,
    format_precision,
    round_breaths,
)
from vpp.simulator import simulate

TRAIN, TEST = simulate(40, seed=0), simulate(40, seed=1)


def create_text_conversion(template):
    return lambda values: np.array([float(template % value) for value in values])


# By description: the conversion, and the range of digits that it leaves in a typical breath.
CONVERSIONS = [
    ("float32", lambda values: values.astype(np.float32).astype(float), (7, 9)),
    ("float32", lambda values: values.astype(np.float32).astype(str).astype(float), (7, 9)),
    ("float32", lambda values: create_text_conversion("%.9g")(values.astype(np.float32)), (7, 9)),
    ("float16", lambda values: values.astype(np.float16).astype(float), (3, 5)),
    ("float16", lambda values: values.astype(np.float16).astype(str).astype(float), (3, 5)),
    ("2 decimals", create_text_conversion("%.2f"), (2, 4)),
    ("3 decimals", create_text_conversion("%.3f"), (3, 5)),
    ("10 decimals", create_text_conversion("%.10f"), (10, 12)),
    ("6 digits", create_text_conversion("%.6g"), (6, 6)),
    ("10 digits", create_text_conversion("%.10g"), (10, 10)),
]


def convert_inputs(breaths, convert):
    return replace(breaths, u_in=convert(breaths.u_in), time_step=convert(breaths.time_step))


@pytest.mark.parametrize(("description", "convert", "digit_range"), CONVERSIONS)
def test_detected_precision_reproduces_conversion(description, convert, digit_range):
    reference, expected = convert_inputs(TEST, convert), convert_inputs(TRAIN, convert)
    precision = find_precision_loss(TRAIN, reference)
    actual = round_breaths(TRAIN, precision)
    assert f"u_in: {description}" in format_precision(precision)
    assert (actual.u_in == expected.u_in).mean() > 0.995  # ties can round either way
    assert (actual.time_step == expected.time_step).mean() > 0.995
    np.testing.assert_array_equal(actual.pressure, TRAIN.pressure)
    assert digit_range[0] <= np.median(count_digits(actual)) <= digit_range[1]
    assert find_precision_loss(expected, reference) == {}


def test_find_precision_loss_ignores_equal_or_higher_precision():
    rounded = convert_inputs(TRAIN, create_text_conversion("%.3f"))
    assert find_precision_loss(TRAIN, TEST) == {}
    assert find_precision_loss(TRAIN, convert_inputs(TEST, create_text_conversion("%.15g"))) == {}
    assert find_precision_loss(rounded, TEST) == {}
    assert find_precision_loss(rounded, round_breaths(TEST, FLOAT32)) == {}
    assert find_precision_loss(rounded, convert_inputs(TEST, create_text_conversion("%.5f"))) == {}


def test_find_precision_loss_treats_columns_separately():
    reference = replace(TEST, time_step=TEST.time_step.round(3))
    assert format_precision(find_precision_loss(TRAIN, reference)) == "time_step: 3 decimals"


def test_constant_u_in_is_not_evidence_of_rounding():
    constant = replace(TEST, u_in=np.full_like(TEST.u_in, 2.5))
    assert find_precision_loss(TRAIN, constant) == {}
    assert (count_digits(constant) == 15).all()
