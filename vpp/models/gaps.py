"""Prediction at unmatched steps (gaps), from a network's residuals at the matched steps."""

from functools import cache

import torch
from torch import Tensor, nn

from vpp.models.batch import Batch
from vpp.models.parts import build_keras_lstm
from vpp.models.scaler import Scaler

MATCH_FEATURE_COUNT = 22
DECAY_LENGTHS = (0.5, 3.0)  # in steps: about the nearest match, and the nearest few
# An earlier and a later mean for each decay length, and the unweighted mean of the breath.
MEAN_COUNT = 2 * len(DECAY_LENGTHS) + 1


class GapFiller(nn.Module):
    """pressure = base_pressure + Σ weight·(local mean of the residuals) + offset

    An MLP predicts the weights and the offset at each step. At initialization, the weights are
    uniform and the offset is 0. All values are scaled pressures in float32. With `lstm_width`,
    the MLP's middle layer also reads the other steps.
    """

    def __init__(self, hidden_size: int, width: int, lstm_width: int = 0) -> None:
        super().__init__()
        output_layer = nn.Linear(width, 1 + MEAN_COUNT)
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
        self.layers = nn.Sequential(
            nn.Linear(hidden_size + MATCH_FEATURE_COUNT + MEAN_COUNT, width),
            nn.SiLU(),
            _RecurrentLayer(width, lstm_width) if lstm_width else nn.Linear(width, width),
            nn.SiLU(),
            output_layer,
        )

    def forward(
        self, base_pressure: Tensor, hidden: Tensor, batch: Batch, scaler: Scaler
    ) -> Tensor:
        """Return the corrected `base_pressure` (batch, steps). `scaler` is the pressure scaler."""
        residuals = compute_local_means(scaler(batch.matched_pressure) - base_pressure)
        match_features = compute_match_features(batch, scaler, base_pressure.detach())
        output = self.layers(
            torch.cat([hidden, match_features, _scale_residuals(residuals)], dim=2)
        )
        weights = output[..., 1:] + 1 / MEAN_COUNT
        return base_pressure + (weights * residuals).sum(dim=2) + 0.25 * output[..., 0]


class _RecurrentLayer(nn.Module):
    """A linear layer over its input and a bidirectional LSTM's output for that input."""

    def __init__(self, width: int, lstm_width: int) -> None:
        super().__init__()
        self.lstm = build_keras_lstm(width, lstm_width, 1)
        self.linear = nn.Linear(width + 2 * lstm_width, width)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.linear(torch.cat([inputs, self.lstm(inputs)[0]], dim=2))


def compute_local_means(values: Tensor) -> Tensor:
    """Return (batch, steps, MEAN_COUNT) weighted means of `values` (batch, steps), ignoring NaN.

    Weights decay exponentially with distance. The mean of no values is 0.
    """
    weights, is_valid = _build_decay_weights(values.shape[1], values.device), ~values.isnan()
    means = (values.where(is_valid, 0) @ weights) / (is_valid.float() @ weights).clamp(min=1e-30)
    return means.unflatten(1, (-1, MEAN_COUNT))


@cache  # never evicted, since a CUDA graph holds the result's address
@torch.inference_mode(False)  # training may reuse a result that was cached during inference
def _build_decay_weights(step_count: int, device: torch.device) -> Tensor:
    """Return (steps, steps × MEAN_COUNT): the weight of each step in each mean at each step."""
    step = torch.arange(step_count, device=device)
    lag = step - step[:, None]
    one_sided = [
        (-lag.abs() / decay_length).exp() * side_mask
        for decay_length in DECAY_LENGTHS
        for side_mask in (lag > 0, lag < 0)
    ]
    return torch.stack([*one_sided, torch.ones_like(one_sided[0])], dim=2).flatten(1)


def compute_match_features(batch: Batch, scaler: Scaler, base_pressure: Tensor) -> Tensor:
    """Return (batch, steps, MATCH_FEATURE_COUNT) features of the matcher's results in `batch`.

    They are computed per batch because training masks different matches in each.
    """
    pressure, lower, upper = scaler(batch.decoded).unbind(2)
    previous, steps_since = _forward_fill(pressure)
    following, steps_until = (column.flip(1) for column in _forward_fill(pressure.flip(1)))
    gap_length = (steps_since + steps_until).clamp(min=1)
    interior = previous + (following - previous) * steps_since / gap_length
    interpolated = interior.where(~interior.isnan(), torch.fmax(previous, following))
    kp, ki, target, clock_offset = (
        batch.controller[:, None].expand(-1, base_pressure.shape[1], -1).unbind(2)
    )
    columns = [
        base_pressure,
        interpolated,
        _scale_residuals(interpolated - base_pressure),
        ~pressure.isnan(),
        ~previous.isnan(),
        ~following.isnan(),
        previous - interpolated,
        following - interpolated,
        steps_since.log1p() * ~previous.isnan(),
        steps_until.log1p() * ~following.isnan(),
        ~lower.isnan(),
        lower - base_pressure,
        ~upper.isnan(),
        upper - base_pressure,
        ~kp.isnan(),
        kp.sqrt() - 1,
        ki.sqrt() - 1,
        scaler(target),
        scaler(target) - base_pressure,
        ~clock_offset.isnan(),
        clock_offset * 100 - 1.5,
        (clock_offset * 200).clamp(max=1),
    ]
    return torch.stack(columns, dim=2).nan_to_num()


def _scale_residuals(residuals: Tensor) -> Tensor:
    """Amplify small `residuals`, which are typical, and compress large ones."""
    return (8 * residuals).asinh()


def _forward_fill(pressure: Tensor) -> tuple[Tensor, Tensor]:
    """Return the last non-NaN `pressure` at each step (or NaN), and the step count since it."""
    step = torch.arange(pressure.shape[1], device=pressure.device)
    last_valid_step = (step * ~pressure.isnan()).cummax(dim=1).values
    return pressure.gather(1, last_valid_step), (step - last_valid_step).float()
