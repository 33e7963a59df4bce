"""Seeded random numbers that are independent of the caller's use of torch's global RNG."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


class RandomStream:
    """The random numbers from `seed`, which continue across `activate` blocks."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed = seed
        self._device = device
        self._states: list[Tensor] = []

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make torch's default generators draw from this stream inside the block."""
        with fork_rng(self._device) as generators:
            for index, generator in enumerate(generators):
                if self._states:
                    generator.set_state(self._states[index])
                else:
                    generator.manual_seed(self._seed)
            yield
            self._states = [generator.get_state() for generator in generators]


@contextmanager
def fork_rng(device: torch.device) -> Iterator[list[torch.Generator]]:
    """Yield the default generators of the CPU and `device`, and restore their state on exit."""
    is_cuda = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if is_cuda else []):
        cuda_generators = [torch.cuda.default_generators[device.index]] if is_cuda else []
        yield [torch.default_generator, *cuda_generators]
