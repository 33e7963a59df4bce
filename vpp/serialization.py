"""The format version and checksums of stored files, safetensors I/O, and read errors."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import file_digest, sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from vpp.errors import InputError

if TYPE_CHECKING:
    from pydantic import ValidationError

FORMAT_VERSION = 2


class IncompatibleModelError(InputError):
    """The installed code would not give a stored model's predictions. The message says why."""


def check_format(version: int, source: object) -> None:
    """Raise InputError, naming `source`, if `version` is newer than `FORMAT_VERSION`."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, and this vpp reads up to "
            f"{FORMAT_VERSION}. Upgrade vpp to open it."
        )


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return file_digest(file, sha256).hexdigest()


def format_validation_error(error: "ValidationError") -> str:
    """Return the first invalid field and the reason, on one line."""
    first_error = error.errors()[0]
    reason = first_error["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{'.'.join(map(str, first_error['loc']))}: {reason}"


@contextmanager
def reject_on_error(action: str) -> Iterator[None]:
    """Raise IncompatibleModelError if `action`, which worked when the model was saved, fails."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise IncompatibleModelError(f"{action} raised {type(error).__name__}: {error}") from error


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> None:
    """Write `arrays`, and `header` as JSON, to the safetensors file `path`."""
    # A single metadata key, because safetensors writes several in nondeterministic order.
    header_json = json.dumps({"format": FORMAT_VERSION, **header})
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    try:
        save_file(contiguous, path, metadata={"vpp": header_json})
    except SafetensorError as error:
        raise OSError(f"{path}: {error}") from error


def load_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the arrays and the header. Raise InputError if the file is missing or malformed."""
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["vpp"])
            check_format(header.pop("format"), path)
            return {name: file.get_tensor(name) for name in file.offset_keys()}, header
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing.") from error
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not written by vpp.") from error
