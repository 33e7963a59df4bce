from dataclasses import fields, replace

import numpy as np
import pytest

from benchmarks.pandas_features import PANDAS_FEATURE_SETS, to_frame
from tests.support.networks import resize_inhale, truncate_breaths
from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.features import FEATURE_SETS, Examples, build_examples, choose_window
from vpp.models.batch import Batch
from vpp.simulator import simulate


@pytest.fixture(scope="module")
def edge_case_breaths():
    """Breaths of many lengths, some with no exhale and one with u_in = 0 throughout."""
    full_breaths = simulate(30, seed=1)
    lengths = np.r_[80, 1, 2, 3, 30, 32, 33, np.random.default_rng(0).integers(4, 81, 23)]
    breaths = truncate_breaths(full_breaths, lengths)
    breaths.u_in[:80] = 0
    return breaths


@pytest.mark.parametrize("name", FEATURE_SETS)
def test_features_match_pandas_reference(edge_case_breaths, name):
    examples = build_examples(edge_case_breaths, None, name, window=80)
    expected = PANDAS_FEATURE_SETS[name](to_frame(edge_case_breaths))
    assert sorted(examples.names) == sorted(expected)
    rows = Batch.from_examples(examples).features.numpy()[
        np.arange(80) < edge_case_breaths.length[:, None]
    ]
    for column, values in zip(examples.names, rows.T, strict=True):
        np.testing.assert_allclose(values, expected[column], rtol=1e-6, atol=1e-9, err_msg=column)


def test_autoencoder_set_has_65_columns(edge_case_breaths):
    assert len(build_examples(edge_case_breaths, None, "autoencoder", 32).names) == 65


@pytest.mark.parametrize("name", FEATURE_SETS)
def test_features_are_independent_of_window_batch_and_pressure(edge_case_breaths, name):
    batched = build_examples(edge_case_breaths, None, name, window=80)
    for index in (0, 3, 20):
        single = build_examples(
            edge_case_breaths.take([index]).without_pressure(), None, name, window=32
        )
        np.testing.assert_array_equal(single.per_step[0], batched.per_step[index, :32])
        np.testing.assert_array_equal(single.per_breath[0], batched.per_breath[index])


def test_examples_round_trip_through_file(edge_case_breaths, tmp_path):
    examples = build_examples(edge_case_breaths, None, "winners", 32)
    examples.save(tmp_path / "examples")
    loaded = Examples.load(tmp_path / "examples")
    for field in fields(Examples):
        np.testing.assert_array_equal(getattr(loaded, field.name), getattr(examples, field.name))


def test_examples_load_names_corrupt_file(tmp_path):
    (tmp_path / "examples").write_bytes(b"half a file")
    with pytest.raises(InputError, match="examples is damaged"):
        Examples.load(tmp_path / "examples")


def test_choose_window_covers_long_inhales_except_outliers():
    breaths = simulate(20)
    assert choose_window(breaths, min_window=32) == 32
    assert choose_window(replace(breaths, u_out=breaths.step >= 50), min_window=32) == 50
    outlier = resize_inhale(simulate(1), step_count=10_000)
    assert choose_window(Breaths.concatenate([breaths, outlier]), min_window=32) <= 64


def test_lung_encoding_distinguishes_unlisted_values():
    breaths = replace(simulate(4), resistance=np.array([1.0, 8, 60, 70]), compliance=np.ones(4))
    assert len(np.unique(build_examples(breaths, None, "raw", 32).per_breath, axis=0)) == 4
