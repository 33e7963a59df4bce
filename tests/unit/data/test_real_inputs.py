import numpy as np
import pytest

from vpp.data.breaths import Breaths
from vpp.data.profile import RIG_PROFILE, InputProfile
from vpp.data.validation import find_violations
from vpp.simulator import simulate
from vpp.tables import read_breaths

FILE_NAMES = (
    "train.csv",
    "test.csv",
    "unlabelled.parquet",
    "as-saved/from_excel.csv",
    "as-saved/first_30_steps_from_r.csv",
    "as-saved/with_index_column.csv",
)


@pytest.fixture(scope="module")
def datasets(real_data):
    real = [read_breaths(real_data / name).without_pressure() for name in FILE_NAMES]
    return [*real, simulate(500).without_pressure()]


def test_real_datasets_pass_each_others_profiles(datasets):
    # A breath that passes in a file passes alone: the other checks need 30 breaths or more.
    combined = Breaths.concatenate(datasets)
    profiles = [
        InputProfile.fit(train.take(slice(n)), 32) for train in datasets for n in (40, None)
    ]
    for profile in [RIG_PROFILE, *profiles]:
        for breaths in (combined, datasets[4], datasets[2].take(np.arange(0, 6000, 100))):
            violations = find_violations(profile, breaths)
            assert [v.describe(breaths) for v in violations if v.column not in ("R", "C")] == []
