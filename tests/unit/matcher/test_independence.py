"""A breath's result depends only on that breath's inputs."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace

import numpy as np
import pytest

from benchmarks.matcher import count_incorrect_matches, make_noisy_prior
from vpp.data.breaths import Breaths
from vpp.matcher import Matches, match_blind, match_guided


def assert_matches_equal(actual, expected):
    for field in fields(Matches):
        np.testing.assert_array_equal(getattr(actual, field.name), getattr(expected, field.name))


def test_result_ignores_true_pressures(breaths, matches):
    assert_matches_equal(match_blind(replace(breaths, pressure=breaths.truth[::-1])), matches)


def test_result_is_independent_of_breath_order(breaths, matches):
    order = np.random.default_rng(0).permutation(len(breaths))
    assert_matches_equal(match_blind(breaths.take(order)), matches.take(order))


@pytest.mark.parametrize(("shard_size", "thread_count"), [(1, 1), (37, 4)])
def test_result_is_independent_of_sharding_and_threads(breaths, matches, shard_size, thread_count):
    guide = make_noisy_prior(breaths, 0.3)

    def match_shard(start):
        shard = breaths.take(part := slice(start, start + shard_size))
        return match_guided(shard, match_blind(shard), guide[breaths.get_row_indices(part)])

    with ThreadPoolExecutor(thread_count) as pool:
        result = Matches.concatenate(
            list(pool.map(match_shard, range(0, len(breaths), shard_size)))
        )
    assert_matches_equal(result, match_guided(breaths, matches, guide))


def test_truncated_breaths_are_matched(breaths):
    length = np.arange(len(breaths)) % 80 + 1
    row_mask = breaths.step < breaths.repeat_per_step(length)
    columns = {name: getattr(breaths, name)[row_mask] for name in Breaths.PER_STEP}
    truncated = replace(breaths, length=length, **columns)
    result = match_blind(truncated)
    assert count_incorrect_matches(truncated, result.pressure) == 0
    assert result.matched[truncated.scored & truncated.repeat_per_step(length > 5)].mean() > 0.75


def test_overlong_inhale_is_unmatched_and_isolated(breaths, matches):
    rows = np.arange(100_000)
    u_in = np.random.default_rng(0).uniform(0, 50, len(rows))
    steps = {"id": rows, "row": rows, "time_step": rows / 32, "u_in": u_in, "u_out": rows < 0}
    long_breath = replace(
        breaths.take(slice(1)), length=np.array([len(rows)]), pressure=None, **steps
    )
    result = match_blind(Breaths.concatenate([long_breath, breaths.without_pressure()]))
    assert not result.take(slice(1)).matched.any()
    assert_matches_equal(result.take(slice(1, None)), matches)


def test_empty_input_gives_empty_result(breaths):
    empty = breaths.take(slice(0))
    assert len(match_guided(empty, match_blind(empty), empty.truth)) == 0
