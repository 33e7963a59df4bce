"""Detection of this machine's CPUs, memory and GPUs."""

import shutil
from typing import NamedTuple, Self

import psutil
import torch

from vpp.doctor.finding import Finding
from vpp.models.devices import explain_missing_gpu


class Machine(NamedTuple):
    cores: int
    memory: int  # available bytes
    gpus: tuple[str, ...] = ()  # device names
    gpu_memory: int = 0  # total bytes of the first GPU
    has_nvidia_driver: bool = False
    missing_gpu_cause: str | None = None

    @classmethod
    def detect(cls) -> Self:
        """Return the resources of the local machine."""
        cause = explain_missing_gpu()
        # With an old driver, device_count() is positive but the properties raise.
        gpu_count = 0 if cause else torch.cuda.device_count()
        gpus = [torch.cuda.get_device_properties(index) for index in range(gpu_count)]
        return cls(
            cores=psutil.cpu_count() or 1,
            memory=psutil.virtual_memory().available,
            gpus=tuple(gpu.name for gpu in gpus),
            gpu_memory=gpus[0].total_memory if gpus else 0,
            has_nvidia_driver=shutil.which("nvidia-smi") is not None,
            missing_gpu_cause=cause,
        )

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def get_max_concurrency(self, trials_per_gpu: int) -> int:
        """Return the maximum of concurrent trials: one per core, and `trials_per_gpu` per GPU."""
        return min(self.cores, len(self.gpus) * trials_per_gpu or self.cores)


def check_devices(machine: Machine) -> Finding:
    """Return a warning if `machine` has an NVIDIA driver but torch can use no GPU."""
    detail = (
        f"{machine.cores} cores, {machine.memory / 1e9:.1f} GB of available memory, "
        f"{', '.join(machine.gpus) or 'no GPU'}; torch {torch.__version__}."
    )
    if machine.has_nvidia_driver and not machine.gpus:
        advice = (
            f"An NVIDIA driver is installed, but {machine.missing_gpu_cause}. Install a CUDA "
            "build of torch that the driver supports, and check CUDA_VISIBLE_DEVICES."
        )
        return Finding("devices", "warn", detail, advice)
    return Finding("devices", "ok", detail)
