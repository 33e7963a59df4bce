"""The signature and the input example of a registered model."""

from dataclasses import replace

import numpy as np
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import (
    AnyType,
    ColSpec,
    DataType,
    ParamSchema,
    ParamSpec,
    Schema,
    TensorSpec,
)

from vpp import rig
from vpp.data.breaths import Breaths
from vpp.data.profile import InputProfile
from vpp.data.validation import find_violations
from vpp.simulator import simulate
from vpp.tables import get_breath_columns, to_table
from vpp.tables.reading import INPUT_COLUMNS


def build_signature(profile: InputProfile) -> ModelSignature:
    """Return a signature that names the input columns, and leaves their validation to vpp.

    No numeric type fits: MLflow rejects int64 for `double` and float64 for `long`, and its server
    truncates a fraction that is sent for `long`.
    """
    required = (*INPUT_COLUMNS, *profile.extra_columns)
    inputs: list[ColSpec | TensorSpec] = [
        ColSpec(AnyType(), name, required=name in required)
        for name in ("id", *required, "pressure")
    ]
    outputs: list[ColSpec | TensorSpec] = [
        ColSpec(DataType.long, "id"),
        ColSpec(DataType.double, "pressure"),
        ColSpec(DataType.string, "method", required=False),
        ColSpec(DataType.double, "lower", required=False),
        ColSpec(DataType.double, "upper", required=False),
    ]
    params = [ParamSpec("details", DataType.boolean, default=False)]
    return ModelSignature(Schema(inputs), Schema(outputs), ParamSchema(params))


def create_input_example(profile: InputProfile) -> pd.DataFrame | None:
    """Return one simulated breath that the model accepts, or None if its inputs are too unusual."""
    simulated = replace(
        simulate(1, non_pi_fraction=0).without_pressure(),
        resistance=np.array(profile.resistance[:1]),
        compliance=np.array(profile.compliance[:1]),
    )
    for candidate in (simulated, _resample_breath(simulated, profile)):
        breath = profile.add_sample_columns(candidate)
        if not any(find_violations(profile, breath)):
            return to_table(breath, get_breath_columns(breath)).to_pandas()
    return None


def _resample_breath(breath: Breaths, profile: InputProfile) -> Breaths:
    """Return `breath` with the start time, period, inhale length and `u_in` scale of `profile`."""
    inhale_step_count = min(profile.max_inhale_steps, profile.window)
    indices = np.arange(0, len(breath.row), breath.scored.sum() / inhale_step_count).astype(int)
    start_seconds = profile.start_seconds.low if profile.start_seconds else 0
    period_seconds = profile.period_seconds.high if profile.period_seconds else breath.time_step[1]
    scale = profile.refill_u_in.high / rig.REFILL_U_IN if profile.refill_u_in else 1
    rows = np.arange(len(indices))
    return replace(
        breath,
        length=np.array([len(rows)]),
        id=rows + 1,
        row=rows,
        time_step=start_seconds + period_seconds * rows,
        u_in=np.minimum(scale * breath.u_in[indices], rig.U_IN_MAX),
        u_out=rows >= inhale_step_count,
    )
