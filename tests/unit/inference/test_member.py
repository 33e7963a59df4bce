"""A breath's output doesn't depend on the size of the block that it is predicted in."""

import numpy as np
import pytest

from tests.support.networks import make_tiny_recipe, make_trainer
from vpp.inference.member import BLOCK_SIZES, LARGE_BLOCK_SIZE, SMALL_BLOCK_SIZE
from vpp.models import ARCHITECTURES
from vpp.models.threads import use_one_thread
from vpp.simulator import simulate

BREATH_COUNT = 24


@pytest.fixture(autouse=True)
def limit_threads():
    with use_one_thread():
        yield


def make_member_and_batch(**overrides):
    trainer = make_trainer(make_tiny_recipe(**overrides), simulate(BREATH_COUNT))
    return trainer.export_member(), trainer.data.breaths


def assert_equal_to_fixed_blocks(member, batch, row_count):
    rows = np.random.default_rng(0).integers(BREATH_COUNT, size=row_count)
    expected = member.predict(batch, np.arange(BREATH_COUNT))[:, rows]
    np.testing.assert_array_equal(member.predict(batch, rows), expected)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_output_is_bitwise_independent_of_row_count(architecture):
    member, batch = make_member_and_batch(architecture=architecture)
    for row_count in (1, SMALL_BLOCK_SIZE, 2 * LARGE_BLOCK_SIZE + 3):
        assert_equal_to_fixed_blocks(member, batch, row_count)


@pytest.mark.parametrize("depends_on_block_size", [False, True])
@pytest.mark.parametrize(
    ("row_count", "block_size"),
    [(1, SMALL_BLOCK_SIZE), (3 * LARGE_BLOCK_SIZE - 3, LARGE_BLOCK_SIZE)],
)
def test_other_block_size_is_used_only_if_output_is_unchanged(
    row_count, block_size, depends_on_block_size
):
    member, batch = make_member_and_batch()
    block_sizes = []

    def compute_elementwise_output(_, inputs, output):
        block = inputs[0]
        block_sizes.append(len(block.scored))
        pressure = block.pressure.nan_to_num() + 1e-4 * depends_on_block_size * len(block.scored)
        return output._replace(pressure=pressure, base_pressure=pressure)

    member.model.register_forward_hook(compute_elementwise_output)
    assert_equal_to_fixed_blocks(member, batch, row_count)
    assert block_sizes[-1] == (BLOCK_SIZES["cpu"] if depends_on_block_size else block_size)
