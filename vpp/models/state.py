"""Serialization of nested torch state, such as a `state_dict`, to one safetensors file."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from vpp.serialization import load_arrays, save_arrays


def save_state(path: Path, state: dict[str, Any]) -> None:
    """Write `state`, which nests dicts, lists, tuples, tensors and JSON scalars, to `path`."""
    arrays: dict[str, np.ndarray] = {}

    def encode_value(value: Any) -> Any:
        """Return `value` as JSON, tagged where JSON would lose its type."""
        if isinstance(value, torch.Tensor):
            arrays[name := str(len(arrays))] = value.detach().cpu().numpy()
            # Strides are stored because a kernel's rounding can depend on the memory layout.
            return {"tensor": name, "strides": value.stride()}
        if isinstance(value, dict):
            return {"dict": [[key, encode_value(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": [encode_value(item) for item in value]}
        if isinstance(value, list):
            return [encode_value(item) for item in value]
        return value

    save_arrays(path, header={"state": encode_value(state)}, arrays=arrays)


def load_state(path: Path) -> dict[str, Any]:
    """Return the state that `save_state` wrote to `path`, with its tensors on the CPU."""
    arrays, header = load_arrays(path)

    def decode_value(value: Any) -> Any:
        match value:
            case {"tensor": name, "strides": strides}:
                values = torch.tensor(arrays[name])
                return values.new_empty_strided(values.shape, strides).copy_(values)
            case {"dict": items}:
                return {key: decode_value(item) for key, item in items}
            case {"tuple": items}:
                return tuple(map(decode_value, items))
            case list():
                return list(map(decode_value, value))
        return value

    return decode_value(header["state"])
