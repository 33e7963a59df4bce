from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.transformations import UNSUITABLE_INPUTS, truncate_breaths, upsample_breaths
from vpp.data.migration import SCALER_KINDS, StoredScaler, derive_profile
from vpp.data.validation import validate_breaths
from vpp.errors import InputError
from vpp.models.scaler import Scaler
from vpp.rig import COMPLIANCES, RESISTANCES
from vpp.simulator import simulate


@pytest.fixture(scope="module")
def train():
    breaths = simulate(60)
    has_stall = (breaths.repeat_per_step(breaths.breath_id) == 1) & (breaths.step > 30)
    return replace(breaths, time_step=breaths.time_step + 0.22 * has_stall)


def derive_from_breaths(train, kind, window):
    columns = [
        train.pad_to_window(c, window).ravel() for c in (train.time_step, train.u_in, train.u_out)
    ]
    scaler = Scaler(3)
    scaler.fit(torch.from_numpy(np.column_stack(columns)), kind)
    stored = StoredScaler(kind, window, scaler.centre.numpy(), scaler.spread.numpy())
    return derive_profile([stored], list(RESISTANCES), list(COMPLIANCES), snap=True)


@pytest.mark.parametrize("kind", SCALER_KINDS)
@pytest.mark.parametrize(("step_count", "window"), [(80, 32), (30, 32), (80, 40)])
def test_derived_profile_accepts_rig_and_rejects_changes(train, kind, step_count, window):
    profile = derive_from_breaths(truncate_breaths(train, step_count), kind, window)
    validate_breaths(profile, simulate(500, seed=1), "new.csv")
    for name, (transform, column) in UNSUITABLE_INPUTS.items():
        if kind == "minmax" and name in ("24_hz", "two_rows_of_three"):
            continue  # to a maximum, these look like the stall in the training data
        with pytest.raises(InputError, match=f"column {column}"):
            validate_breaths(profile, transform(train.take(slice(1, 9))), "new.csv")


@pytest.mark.parametrize("kind", SCALER_KINDS)
def test_derived_profile_accepts_unusual_training_data(train, kind):
    cases = [
        (upsample_breaths(train, 3), 96),
        (truncate_breaths(train, 30), 80),
        (truncate_breaths(train, 12), 32),
    ]
    for name, (transform, _) in UNSUITABLE_INPUTS.items():
        # No scaler shows a second inhale, nor a short one in a window that is mostly inhale.
        is_undetectable = name in ("second_inhale", "without_start_from_zero")
        if not (is_undetectable or name.startswith("unseen")):
            changed = transform(train)
            cases.append((changed, max(32, (changed.step * changed.scored).max() + 1)))
    for breaths, window in cases:
        validate_breaths(derive_from_breaths(breaths, kind, window), breaths, "train.csv")
