"""Selection of torch's device on this machine, and checks of its capabilities."""

import warnings

import torch

from vpp.errors import InputError


def select_device(device: str) -> str:
    """Return torch's name for "auto", "cpu" or "gpu". Raise InputError if it is unusable."""
    if device not in ("auto", "cpu", "gpu"):
        raise InputError(f"device must be 'auto', 'cpu' or 'gpu'; got {device!r}.")
    if device == "cpu":
        return "cpu"
    cause = explain_missing_gpu(run_kernel=False)  # a flow's driver needs no GPU memory
    if cause and device == "gpu":
        raise InputError(
            f"device=gpu requires a GPU on this machine, but {cause}. Set device to auto or cpu."
        )
    return "cpu" if cause else "cuda"


def explain_missing_gpu(run_kernel: bool = True) -> str | None:
    """Return why torch cannot use a GPU, or None if it can.

    `run_kernel` also detects an unsupported architecture, but holds GPU memory until exit.
    """
    subject = f"torch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        return f"{subject} was built without CUDA"
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error
            torch.cuda.init()
            if run_kernel:
                torch.ones(1, device="cuda").item()
    except RuntimeError as error:
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        return f"{subject} finds no usable CUDA device: {first_line}"
    return None


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if not hasattr(torch.cpu, "get_capabilities"):  # `make test-gpu` may get an older torch
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))
