"""Examples as tensors on a device."""

from typing import NamedTuple

import torch
from torch import Tensor

from vpp.features import Examples


class Batch(NamedTuple):
    """The tensor fields of `Examples`. A whole dataset is one `Batch`, indexed with `take`."""

    per_step: Tensor
    per_breath: Tensor
    scored: Tensor
    clipped: Tensor
    pressure: Tensor
    decoded: Tensor
    controller: Tensor

    @classmethod
    def from_examples(cls, examples: Examples, device: str | torch.device = "cpu") -> "Batch":
        """Return `examples` on `device`. On the CPU, the tensors share memory with the arrays."""
        return cls(*(torch.from_numpy(getattr(examples, name)).to(device) for name in cls._fields))

    @property
    def features(self) -> Tensor:
        """(batch, steps, columns): `per_step`, then `per_breath` repeated at every step."""
        repeated = self.per_breath[:, None].expand(-1, self.per_step.shape[1], -1)
        return torch.cat([self.per_step, repeated], dim=2)

    @property
    def matched_pressure(self) -> Tensor:
        """(batch, steps): the matched pressures, NaN elsewhere."""
        return self.decoded[..., 0]

    @property
    def labelled(self) -> Tensor:
        """(batch, steps): a mask of the scored steps that have a pressure."""
        return self.scored & ~self.pressure.isnan()

    def take(self, indices: Tensor) -> "Batch":
        """Return the breaths at `indices`."""
        return Batch(*(field.index_select(0, indices) for field in self))

    def drop_matches(self) -> "Batch":
        """Return a copy with NaN for every matcher result."""
        return self._replace(
            decoded=torch.full_like(self.decoded, torch.nan),
            controller=torch.full_like(self.controller, torch.nan),
        )
