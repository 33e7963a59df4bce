"""Progress reporting on standard error: log lines, progress bars and time estimates."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from rich.console import Console, ConsoleRenderable
from rich.highlighter import NullHighlighter
from rich.logging import RichHandler
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn

from vpp.evaluation.durations import format_duration

logger = logging.getLogger("vpp")

MIN_LOG_INTERVAL_SECONDS = 4
# Of the elapsed time. The interval grows so that a stage of several days logs few lines.
LOG_INTERVAL_FRACTION = 0.02

# Log lines and bars use one console, so that lines appear above the bars.
_console = Console(stderr=True, soft_wrap=True)


class _SingleLineHandler(RichHandler):
    """Omits RichHandler's column layout, which would wrap long paths and pad each line."""

    def render(self, *, message_renderable: ConsoleRenderable, **_: Any) -> ConsoleRenderable:
        return message_renderable


@contextmanager
def show_progress() -> Iterator[None]:
    """Send `logger` to standard error in the block. A worker's flows log only to Prefect."""
    handler = _SingleLineHandler(console=_console, highlighter=NullHighlighter(), keywords=[])
    handler.addFilter(lambda record: not (_console.is_terminal and hasattr(record, "has_bar")))
    original_level, original_propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(original_level)
        logger.propagate = original_propagate


def show_spinner(label: str) -> AbstractContextManager[object]:
    """Return a context manager that shows a spinner with `label`, on a terminal only."""
    return _console.status(label) if _console.is_terminal else nullcontext()


class EtaEstimator:
    """Estimates the remaining time from the rate since the first step, to exclude start-up."""

    def __init__(self, total: float) -> None:
        self.total = total
        self.done = 0.0
        self._first_sample: tuple[float, float] | None = None  # (monotonic time, steps done)

    def advance(self, step_count: float) -> None:
        self.done += step_count
        self._first_sample = self._first_sample or (time.monotonic(), self.done)

    def skip(self, step_count: float) -> None:
        """Remove `step_count` steps from the total, without counting them toward the rate."""
        self.total -= step_count

    def format_eta(self) -> str:
        if not self._first_sample or self.done == self._first_sample[1]:
            return "estimating time left"
        start_time, start_count = self._first_sample
        seconds_per_step = (time.monotonic() - start_time) / (self.done - start_count)
        return f"about {format_duration(seconds_per_step * (self.total - self.done))} left"


@contextmanager
def track_progress(label: str, estimator: EtaEstimator) -> Iterator[Callable[[float], None]]:
    """Show a progress bar, and yield a function that advances it and `estimator` by some steps."""
    progress = Progress(
        SpinnerColumn(),  # moves even during one long step, such as compiling the matcher
        TextColumn(label, markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
        console=_console,
        transient=True,
        redirect_stdout=False,
        disable=not _console.is_terminal,
    )
    task_id = progress.add_task("starting", total=estimator.total)
    start_time = last_log_time = time.monotonic()

    def advance_progress(step_count: float) -> None:
        nonlocal last_log_time
        estimator.advance(step_count)
        done, total, eta = estimator.done, estimator.total, estimator.format_eta()
        progress.update(task_id, completed=done, total=total, description=eta)
        now = time.monotonic()
        interval_seconds = max(MIN_LOG_INTERVAL_SECONDS, (now - start_time) * LOG_INTERVAL_FRACTION)
        if now - last_log_time > interval_seconds and done < total:
            last_log_time = now
            logger.info(f"{label}: {done / total:.0%}, {eta}", extra={"has_bar": True})

    with progress:
        yield advance_progress
