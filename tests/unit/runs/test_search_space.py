import numpy as np
import pytest

from tasks.runs.search_space import build_candidates
from vpp.errors import InputError
from vpp.recipes import Network

HUGE_GRID = {key: list(range(1, 99)) for key in Network.model_fields if key != "name"}


def test_grid_search_yields_every_combination():
    candidates = build_candidates(
        "quick", {"seeds": 2}, {"width": [8, 16], "layers": [1, 2, 3]}, None
    )
    networks = [candidate.recipe.networks[0] for candidate in candidates]
    sizes = {(network.width, network.layers) for network in networks}
    assert sizes == {(width, layers) for width in (8, 16) for layers in (1, 2, 3)}
    assert {candidate.recipe.seeds for candidate in candidates} == {2}


def test_random_ranges_are_seeded_and_within_bounds():
    space = {"learning_rate": "1e-5..1e-1", "width": "8..12", "dropout": "0.1..0.3"}
    candidates = build_candidates("quick", {}, space, 60)
    networks = [candidate.recipe.networks[0] for candidate in candidates]
    assert candidates == build_candidates("quick", {}, space, 60)
    assert {network.width for network in networks} == {8, 9, 10, 11, 12}
    assert all(0.1 <= network.dropout <= 0.3 for network in networks)
    assert 15 < sum(network.learning_rate < 1e-3 for network in networks) < 45  # log-uniform


def sample_values(key, bounds):
    candidates = build_candidates("quick", {}, {key: bounds}, 200)
    return np.array([candidate.changes[key] for candidate in candidates])


def test_float_field_with_integer_bounds_is_sampled_continuously():
    values = sample_values("hide", "0..1")
    assert len(set(values)) > 150
    assert 0.4 < np.median(values) < 0.6


@pytest.mark.parametrize(
    ("key", "bounds"), [("width", "8..512"), ("networks.0.epochs", "8.0..512")]
)
def test_integer_range_over_factor_of_ten_is_log_uniform(key, bounds):
    values = sample_values(key, bounds)
    assert values.dtype.kind == "i"
    assert 8 <= values.min() <= values.max() <= 512
    assert 45 < np.median(values) < 90


def test_float_range_of_exactly_factor_of_ten_is_log_uniform():
    assert np.median(sample_values("dropout", "0.07..0.7")) < 0.3


def test_rounding_keeps_samples_within_bounds():
    values = sample_values("dropout", "0.9991..1")
    assert 0.9991 <= values.min() <= values.max() < 1


@pytest.mark.parametrize(
    ("space", "samples", "message"),
    [
        ({"widht": [8]}, None, "Did you mean 'width'"),
        ({"folds": [2, 3]}, None, "cannot be searched"),
        ({"width": "8..16"}, None, "requires samples"),
        ({"width": "wide"}, 3, "LOW..HIGH"),
        ({"width": list(range(1, 2000))}, None, "over the limit"),
        (HUGE_GRID, None, "over the limit"),
        (HUGE_GRID, 5, "over the limit"),
        ({"width": "8..16"}, 10**9, "over the limit"),
        ({"width": "8..16"}, -1, "samples must be at least 1"),
        ({"width": "8.5..16"}, 3, "integer bounds"),
        ({"width": "8..1e30"}, 3, "width"),
        ({"hide": "0..inf"}, 3, "finite"),
        ({"architecture": ["gru", "lsmt"]}, None, "Did you mean 'lstm'"),
        ({"loss": "0..1"}, 3, "not numeric"),
    ],
)
def test_invalid_search_space_is_rejected(space, samples, message):
    with pytest.raises(InputError, match=message):
        build_candidates("quick", {}, space, samples)


def test_total_trial_count_of_search_is_limited():
    with pytest.raises(InputError, match="20,000 trials"):
        build_candidates("quick", {"seeds": 100}, {"width": "8..16"}, 200)
