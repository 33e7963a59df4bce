"""Column scaling as an `nn.Module`: saved with the weights, and run on their device."""

import numpy as np
import torch
from torch import Tensor, nn


class Scaler(nn.Module):
    """Computes (values − centre) / spread for each column."""

    centre: Tensor
    spread: Tensor

    def __init__(self, column_count: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(column_count))
        self.register_buffer("spread", torch.ones(column_count))

    def fit(self, values: Tensor, kind: str) -> None:
        """Fit to `values` (rows, columns). `kind` is "standard", "robust" or "minmax".

        A constant column is centred but not scaled.
        """
        columns = np.ascontiguousarray(values.cpu().numpy().T)
        if kind == "standard":
            centre, spread = columns.mean(1, np.float64), columns.std(1, np.float64)
        elif kind == "robust":
            low, centre, high = np.quantile(np.sort(columns), [0.25, 0.5, 0.75], axis=1)
            # The lower bound keeps the outliers of a nearly constant column from becoming huge.
            spread = np.maximum(high - low, columns.std(1, np.float64) / 10) * (high > low)
        else:
            low, high = columns.min(1), columns.max(1)
            centre, spread = (low + high) / 2, (high - low) / 2
        # A spread at the level of rounding error counts as zero.
        is_varying = spread > 1e-6 * np.abs(columns).max(1)
        self.centre.copy_(torch.from_numpy(centre))
        self.spread.copy_(torch.from_numpy(np.where(is_varying, spread, 1)))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.centre) / self.spread

    def invert(self, scaled: Tensor) -> Tensor:
        """Return `scaled` in the original units."""
        return scaled * self.spread + self.centre
