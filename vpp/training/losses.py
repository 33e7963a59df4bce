"""Masked losses. No function here synchronizes with the device."""

import torch
from torch import Tensor
from torch.nn.functional import pad, smooth_l1_loss

from vpp.models.batch import Batch
from vpp.models.model import LAGS, ModelOutput
from vpp.recipes import Network

SMOOTH_L1_BETA = 2


def compute_loss(output: ModelOutput, batch: Batch, config: Network) -> tuple[Tensor, Tensor]:
    """Return the loss and the reconstruction MAE, which is 0 except for an autoencoder."""

    def compute_step_loss(pressure: Tensor) -> Tensor:
        residuals = pressure - batch.pressure.nan_to_num()
        return residuals.square() if config.loss == "mse" else residuals.abs()

    loss = _compute_masked_mean(compute_step_loss(output.base_pressure), batch.labelled)
    if config.fill_gaps:
        gap_mask = batch.labelled & batch.matched_pressure.isnan()
        loss = loss + _compute_masked_mean(compute_step_loss(output.pressure), gap_mask)
    if config.difference_weight:
        loss = loss + config.difference_weight * _compute_difference_mae(output, batch)

    reconstruction_mae = torch.zeros_like(loss)
    if output.reconstruction_error is not None:
        reconstruction_mae = _compute_masked_mean(output.reconstruction_error, batch.scored)
        loss = loss + config.rebuild_weight * reconstruction_mae
    if config.loss == "smooth_l1":  # as published: applied to the total, not to each step
        loss = smooth_l1_loss(loss, torch.zeros_like(loss), beta=SMOOTH_L1_BETA)
    return loss, reconstruction_mae


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def _compute_difference_mae(output: ModelOutput, batch: Batch) -> Tensor:
    pressure = batch.pressure.where(batch.scored, torch.nan)
    lagged = torch.stack([pad(pressure, (lag, -lag), value=torch.nan) for lag in LAGS], dim=2)
    differences = pressure[..., None] - lagged
    errors = (output.differences - differences.nan_to_num()).abs()
    return _compute_masked_mean(errors, ~differences.isnan())
