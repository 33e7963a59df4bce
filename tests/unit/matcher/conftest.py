import pytest

from vpp.matcher import match_blind
from vpp.simulator import simulate


@pytest.fixture(scope="package")
def breaths():
    return simulate(1500, seed=7)


@pytest.fixture(scope="package")
def matches(breaths):
    return match_blind(breaths.without_pressure())
