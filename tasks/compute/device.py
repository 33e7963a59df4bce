"""The device that networks run on. `vpp --help` imports this module, so it imports no library."""

from pathlib import Path
from typing import Literal

from vpp.errors import InputError

Device = Literal["auto", "cpu", "gpu"]

GPU_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA, WSL and ROCm


def should_use_gpu(device: Device, gpu_count: float) -> bool:
    """Return whether to use a GPU. Raise InputError if `device` is "gpu" and `gpu_count` is 0."""
    if device == "gpu" and not gpu_count:
        raise InputError(
            "device=gpu requires a GPU, but the Ray cluster, fully scaled, has none. "
            "Set device to auto, or set RAY_ADDRESS to a cluster with GPUs."
        )
    return device != "cpu" and gpu_count > 0


def has_local_gpu() -> bool:
    """Return whether torch can use a GPU here. Without a GPU driver, torch is not imported."""
    has_driver = any(Path(file).exists() for file in GPU_DRIVER_FILES)
    return has_driver and select_local_device("auto") == "cuda"


def select_local_device(device: Device) -> str:
    """Return torch's name for `device` on this machine. Raise InputError if it is unusable."""
    if device == "cpu":
        return "cpu"
    from vpp.models.devices import select_device  # imports torch

    return select_device(device)


def compute_cpu_fraction(trial_count: int, core_count: int) -> float:
    """Return the CPU fraction for each trial with which the last trials leave no core idle.

    Five equal trials on two cores take three rounds in pairs, but 2.5 as three and then two.
    At most 1.5 trials share a core, which bounds the additional memory.
    """
    if trial_count > core_count:
        for concurrency in range(core_count, core_count * 3 // 2 + 1):
            remainder = trial_count % concurrency
            if remainder == 0 or remainder >= core_count:
                return 10_000 * core_count // concurrency / 10_000  # Ray's resolution
    return 1
