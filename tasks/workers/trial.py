"""Train one trial, with checkpoints in the store from which any node can resume it."""

import time
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Self

from tasks.retry import get_outage_seconds
from tasks.storage import StoragePath
from tasks.storage.cache import CHECKPOINT, CacheEntry
from tasks.workers.features import load_examples
from vpp.models.trial import EpochMetrics, Trial

if TYPE_CHECKING:
    from vpp.inference.member import Member

MEMBER_FILE = "member.safetensors"


@dataclass(frozen=True)
class TrialJob:
    """A trial, with the cache entries of its training examples, test examples and output."""

    name: str
    trial: Trial
    train: CacheEntry
    test: CacheEntry | None
    output: CacheEntry
    checkpoint_seconds: float | None = None  # a fixed interval; None is adaptive
    pretraining: "TrialJob | None" = None  # must have finished before this job starts

    @classmethod
    def from_trial(
        cls,
        store: StoragePath,
        trial: Trial,
        train: CacheEntry,
        test: CacheEntry | None,
        checkpoint_seconds: float | None = None,
    ) -> Self:
        """Return the job of `trial`. If it has a pre-training, only that one reads `test`."""
        key_inputs = (trial.model_dump(), train.key, test.key if test else None)
        output = CacheEntry.from_inputs(store, "trials", *key_inputs)
        if not trial.pretraining:
            return cls(trial.name, trial, train, test, output, checkpoint_seconds)
        pretraining = cls.from_trial(store, trial.pretraining, train, test, checkpoint_seconds)
        return cls(trial.name, trial, train, None, output, checkpoint_seconds, pretraining)


class TrialRunner:
    """Trains `job` in increments, starting from its checkpoint if that is valid."""

    def __init__(self, job: TrialJob, device: str) -> None:
        from vpp.training.trainer import Trainer  # imports torch, which the driver does not need

        self.job = job
        test_examples = load_examples(job.test) if job.test else None
        pretrained = load_member(job.pretraining.output) if job.pretraining else None
        self.trainer = Trainer(
            job.trial, load_examples(job.train), test_examples, device, pretrained
        )
        with job.output.read_checkpoint() as (path, self.discarded_checkpoint):
            if path:
                self.trainer.restore_checkpoint(path)
        self.resumed_epoch = self.checkpoint_epoch = len(self.history)
        self._start_time = time.monotonic()
        self._schedule_checkpoint(last_save_seconds=0)

    @property
    def history(self) -> list[EpochMetrics]:
        return self.trainer.history

    @property
    def is_finished(self) -> bool:
        return len(self.history) == self.job.trial.epochs

    def continue_epoch(self, deadline: float = inf) -> None:
        """Train until the epoch ends or `time.monotonic()` passes `deadline`.

        If it ends, save the member if it was the last epoch, or a checkpoint if one is due.
        """
        if not self.trainer.continue_epoch(deadline):
            return
        if self.is_finished:
            self._save_member()
        elif time.monotonic() >= self._next_checkpoint_time:
            self._save_checkpoint()

    def _save_checkpoint(self) -> None:
        # The duration excludes outages, or a long one would postpone the next save by hours.
        save_start_time = time.monotonic() - get_outage_seconds()
        with self.job.output.write_file(CHECKPOINT) as path:
            self.trainer.save_checkpoint(path)
        self.checkpoint_epoch = len(self.history)
        self._schedule_checkpoint(time.monotonic() - get_outage_seconds() - save_start_time)

    def _schedule_checkpoint(self, last_save_seconds: float) -> None:
        now, interval = time.monotonic(), self.job.checkpoint_seconds
        if interval is None:
            interval = compute_checkpoint_interval(now - self._start_time, last_save_seconds)
        self._next_checkpoint_time = now + interval

    def _save_member(self) -> None:
        with self.job.output.write_file(MEMBER_FILE) as path:
            self.trainer.export_member().save(path)
        history = [epoch._asdict() for epoch in self.history]
        self.job.output.mark_finished(
            history=history,
            seconds=time.monotonic() - self._start_time,
            device=self.trainer.device.type,
            precision=self.trainer.precision,
        )


def load_member(entry: CacheEntry) -> "Member":
    """Return the network that the finished trial of `entry` saved."""
    from vpp.inference.member import Member  # imports torch
    from vpp.inference.stored_code import approve_any_code

    with (entry.directory / MEMBER_FILE).open_local_file() as path:
        return Member.load(path, approve_any_code)


def compute_checkpoint_interval(elapsed_seconds: float, last_save_seconds: float) -> float:
    """Return the seconds until the next checkpoint.

    That is 10% of `elapsed_seconds`, from 2 to 300, and at least 20 × `last_save_seconds`.
    """
    return max(2, min(elapsed_seconds / 10, 300), 20 * last_save_seconds)
