from dataclasses import replace

import numpy as np
import pytest

from benchmarks.matcher import round_to_decimals, to_float32
from vpp.matcher import count_precisions, describe_precision


@pytest.mark.parametrize(
    ("transform", "expected_text", "costs_matches"),
    [
        (lambda b: b, "u_in has full precision.", False),
        (to_float32, "u_in has float32 precision.", True),
        (lambda b: round_to_decimals(b, 6), "u_in has 6 decimals.", True),
        (lambda b: round_to_decimals(b, 3), "u_in has 3 decimals.", True),
        (lambda b: replace(b, time_step=b.time_step.round(4)), "rounded time_step", True),
        (lambda b: replace(b, u_in=np.zeros_like(b.u_in)), "varies too little", False),
    ],
)
def test_description_names_precision(breaths, transform, expected_text, costs_matches):
    result = describe_precision(transform(breaths))
    assert expected_text in result.description
    assert result.costs_matches == costs_matches == ("costs matches" in result.description)


def test_counts_add_up_across_shards(breaths):
    counts = count_precisions(breaths) + count_precisions(to_float32(breaths.take(slice(500))))
    result = describe_precision(counts)
    assert "full precision in 75% of breaths; float32 precision in 25%" in result.description
    assert result.costs_matches
