from dataclasses import replace

import numpy as np
import pytest

from tests.support.transformations import (
    UNSUITABLE_INPUTS,
    cast_inputs,
    drop_start,
    truncate_breaths,
    upsample_breaths,
)
from vpp.data.breaths import Breaths
from vpp.data.measurements import measure_breaths
from vpp.data.profile import InputProfile
from vpp.data.validation import validate_breaths
from vpp.errors import InputError
from vpp.simulator import simulate


@pytest.fixture(scope="module")
def train():
    return simulate(200)


@pytest.fixture(scope="module")
def profile(train):
    return InputProfile.fit(train, window=32)


@pytest.fixture(scope="module")
def breaths():
    return simulate(2000, seed=1)


@pytest.mark.parametrize("case", UNSUITABLE_INPUTS)
def test_validate_names_column_and_breath_of_one_invalid_breath(profile, breaths, case):
    transform, column = UNSUITABLE_INPUTS[case]
    invalid = transform(breaths.take([7]))
    mixed = Breaths.concatenate([breaths.take(slice(7)), invalid, breaths.take(slice(8, 50))])
    message = rf"^new.csv: column {column} .* in breath 8, but the training breaths "
    with pytest.raises(InputError, match=message):
        validate_breaths(profile, invalid, "new.csv")
    with pytest.raises(InputError, match=message + r".*\(1 of 50 breaths differ\)"):
        validate_breaths(profile, mixed, "new.csv")


@pytest.mark.parametrize("case", UNSUITABLE_INPUTS)
def test_profile_accepts_breaths_like_its_training_data(train, breaths, case):
    transform, _ = UNSUITABLE_INPUTS[case]
    transformed = transform(train)
    window = max(32, measure_breaths(transformed).inhale_steps.max())
    profile = InputProfile.fit(transformed, window)
    validate_breaths(profile, transform(breaths.take(slice(200))), "new.csv")


def test_profile_of_90_hz_breaths_rejects_30_hz(train):
    with pytest.raises(InputError, match=r"time_step advances by 0.03\d+ s .* by 0.010\d to 0.011"):
        validate_breaths(InputProfile.fit(upsample_breaths(train, 3), 96), train, "new.csv")


def test_rare_training_breath_does_not_widen_profile(breaths):
    train = Breaths.concatenate([breaths, upsample_breaths(breaths.take([0]), 3)])
    with pytest.raises(InputError, match="column time_step"):
        validate_breaths(
            InputProfile.fit(train, 64), upsample_breaths(breaths.take([1]), 3), "new.csv"
        )


@pytest.mark.parametrize("train_steps", [30, 80])
def test_profile_of_few_breaths_accepts_ordinary_irregularities(train, breaths, train_steps):
    order = np.argsort(measure_breaths(train).period_seconds)
    sample = breaths.take(slice(25))
    stalls = 0.22 * np.isin(sample.step, [3, 20])
    irregular = [
        breaths,
        cast_inputs(breaths, np.float16),
        replace(breaths, time_step=breaths.time_step.round(2), u_in=breaths.u_in.round()),
        replace(sample, time_step=sample.time_step + stalls.reshape(25, 80).cumsum(1).ravel()),
        replace(sample, u_out=sample.step >= 25),
        replace(sample, u_out=sample.step >= 32),
        replace(breaths, u_in=np.zeros_like(breaths.u_in)),
        breaths.take(np.argsort(measure_breaths(breaths).peak_u_in)[:40]),
        *(truncate_breaths(breaths, step_count) for step_count in (1, 2, 4, 9, 21, 30, 50)),
    ]
    for indices in (order[:20], order[-20:]):
        profile = InputProfile.fit(truncate_breaths(train.take(indices), train_steps), 32)
        for accepted in irregular:
            validate_breaths(replace_lungs(profile, train), accepted, "new.csv")


def replace_lungs(profile, breaths):
    lungs = {"resistance": breaths.resistance.tolist(), "compliance": breaths.compliance.tolist()}
    return profile.model_copy(update=lungs)


def test_distribution_checks_reject_many_breaths_but_not_few(profile, breaths):
    """Breaths without a refill show the scale of u_in only together."""
    inhales = truncate_breaths(breaths.take(slice(300)), 30)
    partly_scaled = inhales.u_in / np.where(
        inhales.repeat_per_step(inhales.breath_id % 4) == 0, 100, 1
    )
    for invalid, column in [
        (replace(inhales, u_in=np.log1p(inhales.u_in)), "u_in"),
        (replace(inhales, u_in=partly_scaled), "u_in"),
        (drop_start(truncate_breaths(breaths.take(slice(300)), 40), 5, reset_time=True), "u_out"),
    ]:
        with pytest.raises(InputError, match=f"column {column}"):
            validate_breaths(profile, invalid, "new.csv")
        validate_breaths(profile, invalid.take(slice(20)), "new.csv")


def test_profile_of_transformed_u_in_rejects_raw_values(train):
    inhales = truncate_breaths(train, 30)
    profile = InputProfile.fit(replace(inhales, u_in=np.log1p(inhales.u_in)), 32)
    with pytest.raises(InputError, match="column u_in peaks at"):
        validate_breaths(profile, inhales, "new.csv")


def test_intersection_accepts_only_inputs_valid_for_every_profile(train):
    long_inhales = replace(train, u_out=train.step >= 40)
    wide = InputProfile.fit(Breaths.concatenate([train, long_inhales]), 40)
    narrow = InputProfile.fit(train.take(train.resistance != 50), 32)
    blend = InputProfile.intersect([wide, narrow])
    validate_breaths(blend, train.take(train.resistance != 50), "new.csv")
    for rejected, column in [(train, "R"), (long_inhales.take(train.resistance != 50), "u_out")]:
        validate_breaths(wide, rejected, "new.csv")
        with pytest.raises(InputError, match=f"column {column}"):
            validate_breaths(blend, rejected, "new.csv")
