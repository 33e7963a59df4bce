import pytest

from vpp.recipes import load_recipe
from vpp.training.gpu_sizing import size_for_gpu
from vpp.training.planning import plan_trials

FULL_BREATH_COUNT = 75_450


def plan_sizes(has_gpu, **overrides):
    recipe = size_for_gpu(load_recipe("quick", overrides), FULL_BREATH_COUNT, lambda: has_gpu)
    trial = plan_trials(recipe, FULL_BREATH_COUNT)[-1]
    return trial.network.width, trial.batch_size, trial.epochs


def test_default_recipe_is_larger_on_gpu():
    for gpu_size, cpu_size in zip(plan_sizes(True), plan_sizes(False), strict=True):
        assert gpu_size >= 2 * cpu_size


def test_explicit_sizes_apply_on_gpu():
    assert plan_sizes(True, width=16, epochs=3) == (16, 512, 3)


@pytest.mark.parametrize(("name", "breath_count"), [("quick", 9_999), ("gru", FULL_BREATH_COUNT)])
def test_device_is_not_queried_for_small_data_or_fixed_sizes(name, breath_count):
    recipe = load_recipe(name)
    assert size_for_gpu(recipe, breath_count, lambda: pytest.fail("queried")) is recipe
