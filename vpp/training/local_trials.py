"""Training of trials on this machine, with no server and with the same results as on Ray."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, BrokenExecutor, Executor, wait
from contextlib import contextmanager
from functools import partial
from multiprocessing import current_process
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from time import monotonic, sleep
from typing import NamedTuple

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress

from vpp.errors import RunError
from vpp.features import Examples
from vpp.inference.member import Member
from vpp.inference.stored_code import approve_any_code
from vpp.models.threads import use_one_thread
from vpp.models.trial import Trial
from vpp.training.trainer import Trainer

# Epochs × breaths, over all trials. Fewer take less time than child processes need to start.
MIN_PARALLEL_SAMPLE_COUNT = 50_000
PROGRESS_INTERVAL_SECONDS = 0.25
# Each job's completed fraction, as an array that all processes map into memory.
_PROGRESS_FILE = "progress"


class LocalJob(NamedTuple):
    trial: Trial
    train: Examples
    test: Examples | None  # the source of pseudo-labels

    @property
    def sample_count(self) -> int:
        """The approximate cost, in epochs × breaths."""
        test_count = len(self.test) if self.test and self.trial.uses_test else 0
        return self.trial.epochs * (len(self.train) + test_count)


def train_trials(
    jobs: Sequence[LocalJob], device: str = "cpu", show_progress: bool = False
) -> list[Member]:
    """Return a member for each of `jobs`, after running each of their pre-trainings once.

    On the CPU, up to `torch.get_num_threads()` trials run at once, with one thread each.
    """
    pretrainings = {
        trial.name: job._replace(trial=trial) for job in jobs if (trial := job.trial.pretraining)
    }
    all_jobs = [*pretrainings.values(), *jobs]
    with (
        TemporaryDirectory(prefix="vpp-") as temporary_directory,
        _start_pool(all_jobs, device) as pool,
        _show_progress_bar(all_jobs, Path(temporary_directory), show_progress) as update_bar,
    ):
        directory = Path(temporary_directory)
        calls = [
            partial(_train_job, job, index, directory, device) for index, job in enumerate(all_jobs)
        ]
        for stage in (calls[: len(pretrainings)], calls[len(pretrainings) :]):
            if pool and len(stage) > 1:
                _run_in_pool(pool, stage, update_bar)
            else:
                for train_job in stage:
                    train_job(on_progress=update_bar)
        return [_load_member(directory, job.trial) for job in jobs]


def _train_job(
    job: LocalJob,
    job_index: int,
    directory: Path,
    device: str,
    on_progress: Callable[[], None] = lambda: None,
) -> None:
    """Train `job`, and write its progress and then its member to `directory`."""
    trial = job.trial
    pretrained = _load_member(directory, trial.pretraining) if trial.pretraining else None
    completed_fractions = np.memmap(directory / _PROGRESS_FILE, np.float64)
    with use_one_thread(), torch.enable_grad():
        trainer = Trainer(trial, job.train, job.test, device, pretrained)
        while len(trainer.history) < trial.epochs:
            trainer.continue_epoch(monotonic() + PROGRESS_INTERVAL_SECONDS)
            completed_fractions[job_index] = trainer.completed_epochs / trial.epochs
            on_progress()
        trainer.export_member().save(_get_member_path(directory, trial))


def _load_member(directory: Path, trial: Trial) -> Member:
    return Member.load(_get_member_path(directory, trial), approve_any_code)


def _get_member_path(directory: Path, trial: Trial) -> Path:
    return directory / f"{trial.name}.safetensors"


@contextmanager
def _start_pool(jobs: Sequence[LocalJob], device: str) -> Iterator[Executor | None]:
    """Yield a pool of child processes, or None if `jobs` would gain nothing from one.

    Threads would share torch's global RNG, which makes the results depend on their timing.
    """
    process_count = min(torch.get_num_threads(), sum(not job.trial.is_pretraining for job in jobs))
    is_short = sum(job.sample_count for job in jobs) < MIN_PARALLEL_SAMPLE_COUNT
    if device != "cpu" or process_count < 2 or is_short or current_process().daemon:
        yield None
        return
    # Unlike the standard library's pool, it neither forks nor runs the caller's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        process_count, initializer=_exit_with_parent, initargs=(os.getpid(),)
    )
    try:
        pool.submit(os.getpid)  # starts the processes, which import torch during pre-training
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _exit_with_parent(parent_pid: int) -> None:
    """Make this process exit when `parent_pid` does, even if that one is killed."""

    def wait_and_exit() -> None:
        while os.getppid() == parent_pid:
            sleep(PROGRESS_INTERVAL_SECONDS)
        os._exit(1)

    Thread(target=wait_and_exit, daemon=True).start()


def _run_in_pool(
    pool: Executor, calls: Sequence[Callable[[], None]], on_progress: Callable[[], None]
) -> None:
    try:
        pending = set(map(pool.submit, calls))
        while pending:
            finished, pending = wait(pending, PROGRESS_INTERVAL_SECONDS, FIRST_EXCEPTION)
            for future in finished:
                future.result()
            on_progress()
    except BrokenExecutor as error:
        raise RunError(
            "A training process exited unexpectedly, which usually means too little memory. "
            "Call torch.set_num_threads(1) to train one trial at a time, in this process."
        ) from error


@contextmanager
def _show_progress_bar(
    jobs: Sequence[LocalJob], directory: Path, is_visible: bool
) -> Iterator[Callable[[], None]]:
    """Show a bar on standard error, and yield a function that updates it from `directory`."""
    completed_fractions = np.memmap(directory / _PROGRESS_FILE, np.float64, "w+", shape=len(jobs))
    # A notebook renders a terminal's bar too, and rich's own display there needs ipywidgets.
    console = Console(stderr=True, force_jupyter=False, force_terminal=Console().is_jupyter or None)
    console.quiet = not is_visible
    progress = Progress(console=console, disable=not is_visible, redirect_stdout=False)
    task_id = progress.add_task("Training", total=1)
    weights = [job.sample_count for job in jobs]

    def update_bar() -> None:
        progress.update(task_id, completed=float(np.average(completed_fractions, weights=weights)))

    with progress:
        yield update_bar
