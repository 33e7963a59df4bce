"""The events that a trial sends to the driver. The queue's actor imports this to unpickle them."""

from typing import NamedTuple

from vpp.models.trial import EpochMetrics


class TrialProgress(NamedTuple):
    epochs: list[EpochMetrics]  # since the last event; after a restart, from the first epoch
    completed_epochs: float  # including the completed fraction of the current epoch
    resumed_epoch: int  # the last epoch in the restored checkpoint, or 0
    node_id: str
    gpu_fraction: float  # of one GPU, as assigned by Ray
    device: str
    precision: str
    graph_fallback_reason: str | None = None  # why a GPU runs its steps without a CUDA graph
    discarded_checkpoint: bool = False  # true only in the first event after a restart
    checkpoint_epoch: int = 0  # the last epoch in the latest checkpoint, saved or restored

    @property
    def has_unusable_gpu(self) -> bool:
        return self.gpu_fraction > 0 and self.device == "cpu"


class TrialRetried(NamedTuple):
    """The trial's worker failed, and Tune is restarting the trial."""


class TrialEnded(NamedTuple):
    failure: Exception | None = None


TrialEvent = TrialProgress | TrialRetried | TrialEnded
