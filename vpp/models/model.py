"""The complete model: scalers, an architecture's body, the head and the gap filler."""

from importlib import import_module
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vpp.models.batch import Batch
from vpp.models.gaps import GapFiller
from vpp.models.scaler import Scaler
from vpp.models.user_body import UserBody
from vpp.recipes import Network

LAGS = (1, 2, 3, 4)  # in steps, of the pressure differences that are auxiliary targets


class ModelOutput(NamedTuple):
    """float32 tensors, in pressure units except for `reconstruction_error`."""

    pressure: Tensor  # (batch, steps)
    base_pressure: Tensor  # (batch, steps): predicted from the features alone, without matches
    differences: Tensor  # (batch, steps, len(LAGS)): pressure[t] − pressure[t − lag]
    reconstruction_error: Tensor | None  # (batch, steps), of the scaled features


class PressureModel(nn.Module):
    """Predicts pressures from unscaled examples that have `column_count` feature columns."""

    def __init__(self, config: Network, column_count: int) -> None:
        super().__init__()
        self.config = config
        self.column_count = column_count
        self.feature_scaler = Scaler(column_count)
        self.pressure_scaler = Scaler(1)
        if config.references["architecture"]:
            self.body = UserBody(column_count, config)
        else:
            self.body = import_module(f"vpp.models.{config.architecture}").Body(
                column_count, config
            )
        self.head = nn.Linear(self.body.outputs, 1 + len(LAGS))
        self.gap_filler = (
            GapFiller(self.body.outputs, config.width, config.gap_lstm_width)
            if config.fill_gaps
            else None
        )

    def fit_scalers(self, batch: Batch) -> None:
        """Fit the feature scaler to all steps of `batch`, and the pressure scaler to its labels."""
        self.feature_scaler.fit(batch.features.flatten(0, 1), self.config.scaler)
        self.pressure_scaler.fit(batch.pressure[batch.labelled][:, None], "standard")

    def forward(self, batch: Batch, use_bfloat16: bool = False) -> ModelOutput:
        """Return the predictions for `batch`. `use_bfloat16` applies to the body only."""
        inputs = self.feature_scaler(batch.features)
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=use_bfloat16):
            hidden, reconstruction = self.body(inputs)
        # Above 16 cmH₂O, bfloat16 is coarser than the sensor's grid, so the rest is in float32.
        hidden, scaler = hidden.float(), self.pressure_scaler
        head_output = self.head(hidden)
        pressure = base_pressure = scaler.invert(head_output[..., 0])
        if self.gap_filler is not None:
            filled = scaler.invert(self.gap_filler(head_output[..., 0], hidden, batch, scaler))
            pressure = filled.where(batch.matched_pressure.isnan(), batch.matched_pressure)
        return ModelOutput(
            pressure=pressure,
            base_pressure=base_pressure,
            differences=0.25 * scaler.spread * head_output[..., 1:],
            reconstruction_error=(
                None if reconstruction is None else (reconstruction.float() - inputs).abs().mean(2)
            ),
        )
