"""Estimates of a recipe's memory and training time, extrapolated from a few measured steps."""

from math import ceil
from statistics import fmean
from time import perf_counter
from typing import NamedTuple

import torch

from vpp.doctor.finding import Finding
from vpp.doctor.machine import Machine
from vpp.evaluation.durations import format_duration
from vpp.models.trial import Trial
from vpp.training.planning import MAX_TEST_TO_TRAIN_RATIO
from vpp.training.trainer import EVALUATION_COST_FRACTION, Trainer

WORKER_BYTES = 0.5e9  # Python and torch, or a CUDA context
LONG_RUN_SECONDS = 8 * 3600


class NetworkCost(NamedTuple):
    weight_bytes: float  # including gradients and optimizer state
    activation_bytes: float  # per breath in a batch
    data_bytes: float  # per breath in the dataset
    seconds_per_breath: float


class Workload(NamedTuple):
    trials: list[Trial]
    costs: dict[str, NetworkCost]  # by network name
    train_breath_count: int
    test_breath_count: int
    trials_per_gpu: int

    def estimate_bytes(self, trial: Trial) -> float:
        """Return the peak memory of the worker that runs `trial`."""
        cost = self.costs[trial.network.name]
        loaded_count = self.train_breath_count + self.test_breath_count * trial.network.test_labels
        activation_bytes = min(trial.batch_size, loaded_count) * cost.activation_bytes
        return WORKER_BYTES + cost.weight_bytes + activation_bytes + loaded_count * cost.data_bytes

    def estimate_seconds(self, trial: Trial) -> float:
        """Return the training time of `trial`, including validation."""
        validation_count = 0 if trial.fold is None else self.train_breath_count / trial.folds
        train_count = self.train_breath_count - validation_count
        pseudo_labelled_count = (
            min(self.test_breath_count, MAX_TEST_TO_TRAIN_RATIO * train_count) * trial.uses_test
        )
        breaths_per_epoch = (
            train_count + pseudo_labelled_count + EVALUATION_COST_FRACTION * validation_count
        )
        return trial.epochs * breaths_per_epoch * self.costs[trial.network.name].seconds_per_breath


def measure_cost(trainer: Trainer) -> NetworkCost:
    """Return the cost of the network of `trainer`, measured over steps that update its weights."""
    trainer.model.train()
    activation_bytes = (
        _measure_activation_bytes(trainer, 8) - _measure_activation_bytes(trainer, 4)
    ) / 4
    # The trial's batch size, reduced if one step would take over a second.
    batch_size = min(trainer.trial.batch_size, max(8, int(8 / _time_step(trainer, 8))))
    step_seconds = min(_time_step(trainer, batch_size, use_graph=True) for _ in range(2))
    data = trainer.data.breaths
    return NetworkCost(
        weight_bytes=4 * sum(weights.nbytes for weights in trainer.model.parameters()),
        activation_bytes=activation_bytes,
        data_bytes=sum(field.nbytes for field in data) / len(data.scored),
        seconds_per_breath=step_seconds / batch_size,
    )


def check_memory(workload: Workload, machine: Machine) -> Finding:
    """Return a warning if `workload` needs 80% of the memory of `machine`; a failure over 100%."""
    trial = max(workload.trials, key=workload.estimate_bytes)
    concurrency = min(
        len(workload.trials), workload.trials_per_gpu if machine.gpus else machine.cores
    )
    required_bytes = workload.estimate_bytes(trial)
    available_bytes = machine.gpu_memory if machine.gpus else machine.memory
    detail = (
        f"{trial.network.name} needs about {required_bytes / 1e9:.1f} GB at batch size "
        f"{trial.batch_size:,}, with {concurrency} concurrent trials "
        f"in {available_bytes / 1e9:.1f} GB."
    )
    total_bytes = required_bytes * concurrency
    if total_bytes < 0.8 * available_bytes:
        return Finding("memory", "ok", detail)
    advice = f"Lower batch_size or {'trials_per_gpu' if machine.gpus else 'width'}."
    return Finding("memory", "fail" if total_bytes > available_bytes else "warn", detail, advice)


def check_running_time(workload: Workload, machine: Machine) -> Finding:
    """Return a warning if `workload` would take over `LONG_RUN_SECONDS` on `machine`."""
    concurrency = min(len(workload.trials), machine.get_max_concurrency(workload.trials_per_gpu))
    pretrainings = {trial.pretraining for trial in workload.trials if trial.pretraining}
    total_seconds = sum(
        fmean(map(workload.estimate_seconds, trials)) * ceil(len(trials) / concurrency)
        for trials in (pretrainings, workload.trials)
        if trials
    )
    detail = (
        f"Training {len(workload.trials)} trials, {concurrency} concurrently, "
        f"will take about {format_duration(total_seconds)} on this machine."
    )
    if total_seconds > LONG_RUN_SECONDS:
        advice = "Lower epochs, folds or seeds, or set RAY_ADDRESS to a cluster with GPUs."
        return Finding("running time", "warn", detail, advice)
    return Finding("running time", "ok", detail)


def _run_step(trainer: Trainer, batch_size: int, use_graph: bool = False) -> None:
    rows = torch.arange(batch_size, device=trainer.device) % len(trainer.data.train_indices)
    if use_graph and trainer.graphed_step:
        losses = trainer.graphed_step(rows)
    else:
        losses = trainer.train_batch(trainer.data.breaths.take(rows))
    losses.tolist()  # synchronizes with the device


def _time_step(trainer: Trainer, batch_size: int, use_graph: bool = False) -> float:
    start = perf_counter()
    _run_step(trainer, batch_size, use_graph)
    return perf_counter() - start


def _measure_activation_bytes(trainer: Trainer, batch_size: int) -> int:
    """Return the bytes that autograd saves for the backward pass of `batch_size` breaths."""
    bytes_by_storage = {}

    def record_storage(tensor: torch.Tensor) -> torch.Tensor:
        bytes_by_storage[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        _run_step(trainer, batch_size)
    return sum(bytes_by_storage.values())
