"""A trained network: one member of an ensemble."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor

from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.features import build_examples
from vpp.inference.stored_code import UntrustedCodeError
from vpp.matcher.matches import Matches
from vpp.models.batch import Batch
from vpp.models.model import PressureModel
from vpp.models.state import load_state, save_state
from vpp.models.trial import Trial
from vpp.recipes import Network
from vpp.serialization import IncompatibleModelError, format_validation_error, reject_on_error
from vpp.user_code import UserCode

# Matrix kernels round differently for different shapes, so the block size is fixed. For some widths
# and windows, float32 rounding still depends on a breath's index within its block.
BLOCK_SIZES = {"cpu": 8, "cuda": 1024}
# On a CPU, these are faster for one breath and for many. A member uses each only after checking
# that it gives the same bits as the fixed size.
SMALL_BLOCK_SIZE, LARGE_BLOCK_SIZE = 4, 128
# Elementwise kernels process up to this many values at once, and round any remainder differently.
VECTOR_LENGTH = 32


@dataclass(frozen=True, kw_only=True, eq=False)
class Member:
    trial: Trial
    model: PressureModel
    column_names: tuple[str, ...]  # the features that it reads; empty in format version 1
    window: int
    held_out: np.ndarray  # the `breath_id`s that it never trained on
    matches_agree: bool  # whether the matches agreed with its training pressures
    _is_exact_by_block_size: dict[int, bool] = field(default_factory=dict, init=False, repr=False)

    def predict(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """Return (2, rows, window) for `rows` of `batch`: before and after gap filling."""
        block_size = BLOCK_SIZES[batch.scored.device.type]
        if 0 < len(rows) <= SMALL_BLOCK_SIZE and self._is_exact(batch, rows, SMALL_BLOCK_SIZE):
            return self._predict_in_blocks(batch, rows, SMALL_BLOCK_SIZE)
        # For fewer rows, the check would cost more than large blocks save.
        if len(rows) < 2 * LARGE_BLOCK_SIZE or not self._is_exact(batch, rows, LARGE_BLOCK_SIZE):
            return self._predict_in_blocks(batch, rows, block_size)
        # A large block costs half as much a breath, so one that is at least half full is padded.
        large_count = round(len(rows) / LARGE_BLOCK_SIZE) * LARGE_BLOCK_SIZE
        outputs = [
            self._predict_in_blocks(batch, rows[:large_count], LARGE_BLOCK_SIZE),
            self._predict_in_blocks(batch, rows[large_count:], block_size),
        ]
        return np.concatenate(outputs, axis=1)

    def _is_exact(self, batch: Batch, rows: np.ndarray, block_size: int) -> bool:
        """Return whether `block_size` gives the same bits as the fixed size; False on a GPU.

        The order of a kernel's operations depends on shapes and not on values, so one comparison
        suffices. It uses `rows` of `batch` with random matches, so that no operand is all zeros.
        """
        fixed_size = BLOCK_SIZES["cpu"]
        has_remainder = block_size < fixed_size and block_size * self.window % VECTOR_LENGTH
        if has_remainder or not batch.scored.is_cpu:
            return False
        if block_size not in self._is_exact_by_block_size:
            sample_size = max(block_size, fixed_size)
            sample = batch.take(torch.as_tensor(np.resize(rows, sample_size)))
            draws = torch.rand(sample.decoded.shape, generator=torch.Generator().manual_seed(0))
            decoded = self.model.pressure_scaler.invert(draws).where(draws < 0.5, torch.nan)
            sample = sample._replace(decoded=decoded)
            expected, actual = (
                self._predict_in_blocks(sample, np.arange(sample_size), size)
                for size in (fixed_size, block_size)
            )
            self._is_exact_by_block_size[block_size] = np.array_equal(actual, expected)
        return self._is_exact_by_block_size[block_size]

    @torch.inference_mode()
    def _predict_in_blocks(self, batch: Batch, rows: np.ndarray, block_size: int) -> np.ndarray:
        device = batch.scored.device
        padded_count = math.ceil(len(rows) / block_size) * block_size
        padded = torch.as_tensor(np.resize(rows, padded_count), device=device)
        result = torch.empty(2, len(padded), self.window, device=device)
        for start in range(0, len(padded), block_size):
            block = batch.take(padded[start : start + block_size])
            output = self.model(block if self.matches_agree else block.drop_matches())
            result[:, start : start + block_size] = torch.stack(
                [output.base_pressure, output.pressure]
            )
        return result[:, : len(rows)].cpu().numpy()

    def to(self, device: str) -> Self:
        """Return this member if it is on `device`, and otherwise a copy that is."""
        if self.model.head.weight.device == torch.device(device):
            return self
        return replace(self, model=deepcopy(self.model).to(device))

    def save(self, path: Path) -> None:
        state = {
            "trial": self.trial.model_dump(),
            "columns": self.model.column_count,
            "column_names": self.column_names,
            "weights": self.model.state_dict(),
            "window": self.window,
            "held_out": torch.from_numpy(self.held_out),
            "matches_agree": self.matches_agree,
            "code": [
                {"reference": code.reference, "module": code.module, "files": dict(code.files)}
                for code in self.trial.network.code.values()
            ],
        }
        save_state(path, state)

    @classmethod
    def load(cls, path: Path, approve_code: Callable[[UserCode], None] | None = None) -> Self:
        """Load onto the CPU. Raise InputError if the installed code cannot build the network.

        A user's code is executed only if `approve_code` is given, and returns for all of it.
        """
        try:
            state = load_state(path)
            trial = _parse_trial(state["trial"])
            if any(trial.network.references.values()):
                if approve_code is None:
                    raise UntrustedCodeError.for_model(path.parent)
                snapshots = [UserCode(**fields) for fields in state["code"]]
                for code in snapshots:
                    approve_code(code)
                trial = trial.model_copy(update={"network": trial.network.with_code(snapshots)})
            return cls(
                trial=trial,
                model=_build_model(trial.network, state["columns"], state["weights"]),
                column_names=tuple(state.get("column_names", ())),
                window=state["window"],
                held_out=state["held_out"].numpy(),
                matches_agree=state["matches_agree"],
            )
        except (AttributeError, KeyError, RuntimeError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error!r}.") from error


def build_batches(
    members: Sequence[Member],
    breaths: Breaths,
    matches: Matches,
    device: str = "cpu",
    *,
    is_probe: bool = False,
) -> list[Batch]:
    """Return each member's input. Members that read the same columns get the same batch."""
    keys = [
        (replace(m.trial.feature_set, zeroes_non_finite=is_probe), m.window, m.column_names)
        for m in members
    ]
    batches = {
        key: Batch.from_examples(build_examples(breaths, matches, *key), device)
        for key in set(keys)
    }
    return [batches[key] for key in keys]


def _parse_trial(fields: dict[str, Any]) -> Trial:
    try:
        return Trial.model_validate(fields)
    except ValidationError as error:
        raise IncompatibleModelError(
            f"network {fields['network']['name']!r} has a setting that the installed code does "
            f"not support ({format_validation_error(error)})"
        ) from error


def _build_model(network: Network, column_count: int, weights: dict[str, Tensor]) -> PressureModel:
    subject = f"network {network.name!r} (architecture {network.architecture!r})"
    with (
        reject_on_error(f"building {subject}"),
        torch.random.fork_rng(devices=[]),  # initialisation must not advance the caller's RNG
    ):
        model = PressureModel(network, column_count)
    stored, built = (
        {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        for tensors in (weights, model.state_dict())
    )
    for name in stored | built:
        if stored.get(name) != built.get(name):
            raise IncompatibleModelError(
                f"the weights of {subject} do not fit its architecture: {name} is "
                f"{stored.get(name, 'absent')} in the model and {built.get(name, 'absent')} "
                "in the installed code"
            )
    model.load_state_dict(weights)
    return model.eval()
