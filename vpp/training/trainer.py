"""The training loop. Data stays on the device, with no synchronization inside an epoch."""

from collections.abc import Iterator
from copy import deepcopy
from math import ceil, inf, isfinite, nan, sqrt
from pathlib import Path
from time import monotonic

import numpy as np
import torch
from torch import Tensor, nn

from vpp.errors import RunError
from vpp.features import Examples
from vpp.inference.member import Member
from vpp.models.batch import Batch
from vpp.models.devices import has_native_bfloat16
from vpp.models.model import PressureModel
from vpp.models.state import load_state, save_state
from vpp.models.trial import EpochMetrics, Trial
from vpp.training.cuda_graph import GraphedStep
from vpp.training.data import TrialData
from vpp.training.rng import RandomStream
from vpp.training.schedules import compute_learning_rate_factor
from vpp.training.step import TrainingStep

MAX_SCALER_BREATH_COUNT = 8192  # the size of the sample that the scalers are fitted to
MIN_EVALUATION_BATCH_SIZES = {"cpu": 128, "cuda": 1024}
FINE_TUNING_MASK_FACTOR = 0.4  # real gaps have labels in fine-tuning, so fewer are simulated
FULL_RATE_FINE_TUNING_BATCH_SIZE = 128
MIN_SPLIT_BATCH_SIZE = 128  # with less, two threads mostly wait for the GIL
EVALUATION_COST_FRACTION = 1 / 3  # of the time to train on a breath


class Trainer:
    """Trains one trial. Held-out pressures affect only the reported `validation_mae`.

    `pretrained` is the result of `trial.pretraining`. Without it, the weights start at random.
    """

    def __init__(
        self,
        trial: Trial,
        train: Examples,
        test: Examples | None = None,
        device: str = "cpu",
        pretrained: Member | None = None,
    ) -> None:
        self.trial = trial
        self.column_names = tuple(train.names)
        self.data = TrialData(trial, train, test, device)
        self.device = self.data.breaths.scored.device
        self.use_bfloat16 = trial.network.mixed_precision and has_native_bfloat16(self.device)
        config = trial.network
        if pretrained:
            # Small batches are noisy, and would undo more of the pre-training.
            rate_factor = min(1, sqrt(trial.batch_size / FULL_RATE_FINE_TUNING_BATCH_SIZE))
            changes = {
                "hide": FINE_TUNING_MASK_FACTOR * config.hide,
                "learning_rate": rate_factor * config.learning_rate,
            }
            config = config.model_copy(update=changes)
        with self._create_random_stream(epoch=0).activate():
            self.model = PressureModel(config, len(train.names)).to(device)
        if pretrained:
            self.model.load_state_dict(pretrained.model.state_dict())
        # Pre-trained scalers are fitted to the matches, which pressures in other units are not.
        if not (pretrained and self.data.matches_agree):
            scaler_indices = self.data.get_train_sample(MAX_SCALER_BREATH_COUNT)
            self.model.fit_scalers(self.data.breaths.take(scaler_indices))
        is_cuda = self.device.type == "cuda"
        # Autocast runs cuDNN's RNNs in float16, whatever dtype it is given.
        scale_loss = self.use_bfloat16 and is_cuda
        split_batch = not is_cuda and _should_split_batch(trial, len(self.data.train_indices))
        self.step = TrainingStep(self.model, self.use_bfloat16, scale_loss, split_batch)
        self.graphed_step = GraphedStep(self.step, self.data.breaths) if is_cuda else None
        self.history: list[EpochMetrics] = []
        self._paused_epoch: tuple[Iterator[float], RandomStream] | None = None
        self._epoch_fraction = 0.0
        self._has_diverged = False

    @property
    def completed_epochs(self) -> float:
        """The number of completed epochs, plus the completed fraction of the current one."""
        return len(self.history) + self._epoch_fraction

    @property
    def precision(self) -> str:
        """The dtypes of the network's body in training."""
        if not self.use_bfloat16:
            return "float32"
        has_rnn = any(isinstance(module, nn.RNNBase) for module in self.model.modules())
        return "bfloat16+float16" if has_rnn and self.device.type == "cuda" else "bfloat16"

    @property
    def graph_fallback_reason(self) -> str | None:
        """Why the steps run without a CUDA graph on a GPU, or None."""
        return self.graphed_step.fallback_reason if self.graphed_step else None

    def train_epochs(self) -> Iterator[EpochMetrics]:
        """Train the remaining epochs and yield the metrics of each. Raises RunError on NaN."""
        while len(self.history) < self.trial.epochs:
            self.continue_epoch()
            yield self.history[-1]

    def continue_epoch(self, deadline: float = inf) -> bool:
        """Run the current epoch until it ends or `time.monotonic()` passes `deadline`.

        Return whether it ended, which appends to `history`. A pause does not change the results.
        """
        batches, random_stream = self._paused_epoch or (
            self._run_epoch(),
            self._create_random_stream(epoch=len(self.history) + 1),
        )
        self._paused_epoch = None
        with random_stream.activate():
            for self._epoch_fraction in batches:
                if monotonic() >= deadline:
                    self._paused_epoch = batches, random_stream
                    return False
        self._epoch_fraction = 0.0
        return True

    def train_batch(self, batch: Batch) -> Tensor:
        """Run one eager step, and return [loss, reconstruction MAE] on the device."""
        return self.step(batch)

    def save_checkpoint(self, path: Path) -> None:
        """Write the state between two epochs to `path`. The RNG state follows from `history`."""
        state = {
            "trial": self.trial.model_dump(),
            "weights": self.model.state_dict(),
            "optimizer": self.step.optimizer.state_dict(),
            "loss_scale": self.step.loss_scale,
            "history": self.history,
        }
        save_state(path, state)

    def restore_checkpoint(self, path: Path) -> None:
        """Load the state at `path`, which must be a checkpoint of the same trial."""
        state = load_state(path)
        if state["trial"] != self.trial.model_dump():
            raise RunError(
                f"Cannot resume trial {self.trial.name}: checkpoint {path} was saved with a "
                "different trial config."
            )
        self.model.load_state_dict(state["weights"])
        self.step.optimizer.load_state_dict(state["optimizer"])
        self.step.loss_scale.copy_(state["loss_scale"])
        self.history = [EpochMetrics(*metrics) for metrics in state["history"]]

    def export_member(self) -> Member:
        """Return an ensemble member that holds a CPU copy of the current model."""
        self._raise_if_diverged()
        return Member(
            trial=self.trial,
            model=deepcopy(self.model).cpu().eval(),
            column_names=self.column_names,
            window=self.data.breaths.scored.shape[1],
            held_out=self.data.held_out_ids,
            matches_agree=self.data.matches_agree,
        )

    def _raise_if_diverged(self) -> None:
        if self._has_diverged:
            raise RunError(
                f"Trial {self.trial.name} diverged: its loss in epoch {len(self.history) + 1} is "
                "NaN or infinite. Lower learning_rate, or set clip_gradient."
            )

    def _run_epoch(self) -> Iterator[float]:
        """Train and evaluate one epoch. Before each batch, yield the fraction that is done."""
        train_batches = _split_equal_batches(
            self.data.sample_epoch_indices(), self.trial.batch_size
        )
        evaluation_indices = (
            self.data.get_train_sample(max(32, len(self.data.train_indices) // 50)),
            self.data.held_out_indices,
        )
        done_count = 0.0
        total_count = train_batches.numel() + EVALUATION_COST_FRACTION * sum(
            map(len, evaluation_indices)
        )

        self.model.train()
        if self.graphed_step:
            self.graphed_step.handle_reseed()
        config, losses = self.model.config, [metrics.train_loss for metrics in self.history]
        loss_sums = torch.zeros(2, device=self.device)
        for batch_number, indices in enumerate(train_batches):
            yield done_count / total_count
            progress = (len(losses) + batch_number / len(train_batches)) / self.trial.epochs
            factor = compute_learning_rate_factor(config.schedule, progress, losses)
            self.step.optimizer.set_learning_rate(config.learning_rate * factor)
            if self.graphed_step:
                loss_sums += self.graphed_step(indices)
            else:
                loss_sums += self.step(self.data.breaths.take(indices))
            done_count += len(indices)

        self.model.eval()
        batch_size = max(MIN_EVALUATION_BATCH_SIZES[self.device.type], self.trial.batch_size)
        error_sums = torch.zeros(2, 2, device=self.device)
        for sums, subset in zip(error_sums, evaluation_indices, strict=True):
            for indices in subset.split(batch_size) if len(subset) else ():
                yield done_count / total_count
                sums += self._sum_errors(indices)
                done_count += EVALUATION_COST_FRACTION * len(indices)

        train_loss, reconstruction_mae = (loss_sums / len(train_batches)).tolist()
        train_mae, validation_mae = (
            error_sum / step_count if step_count else nan
            for error_sum, step_count in error_sums.tolist()
        )
        self._has_diverged = not isfinite(train_loss + train_mae)
        self._raise_if_diverged()
        self.history.append(
            EpochMetrics(
                epoch=len(self.history) + 1,
                train_loss=train_loss,
                train_mae=train_mae,
                validation_mae=validation_mae,
                rebuild_mae=reconstruction_mae,
                learning_rate=config.learning_rate * factor,
            )
        )

    @torch.no_grad()
    def _sum_errors(self, indices: Tensor) -> Tensor:
        """Return [sum of absolute errors, count] of the labelled steps of breaths `indices`."""
        batch = self.data.breaths.take(indices)
        errors = (self.model(batch, self.use_bfloat16).pressure - batch.pressure).abs()
        return torch.stack([errors.where(batch.labelled, 0).sum(), batch.labelled.sum()])

    def _create_random_stream(self, epoch: int) -> RandomStream:
        """Return the stream that the trial's seed and fold and `epoch` determine."""
        fold = self.trial.folds if self.trial.fold is None else self.trial.fold
        seed = np.random.SeedSequence([self.trial.seed, fold, epoch]).generate_state(1)[0]
        return RandomStream(int(seed), self.device)


def _should_split_batch(trial: Trial, breath_count: int) -> bool:
    """Return whether to use a second core, which is usually idle during pre-training."""
    may_draw_random_numbers = trial.network.dropout or trial.network.references["architecture"]
    is_large = min(trial.batch_size, breath_count) >= MIN_SPLIT_BATCH_SIZE
    return trial.is_pretraining and is_large and not may_draw_random_numbers


def _split_equal_batches(indices: Tensor, max_batch_size: int) -> Tensor:
    """Return `indices` as (batches, batch size). The first ones repeat to fill the last batch."""
    batch_size = min(max_batch_size, len(indices))
    batch_count = ceil(len(indices) / batch_size)
    return indices.repeat(2)[: batch_count * batch_size].view(batch_count, batch_size)
