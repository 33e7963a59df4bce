"""Trial logging in a thread, so that neither progress nor training waits for MLflow."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from queue import SimpleQueue
from threading import Event
from typing import TYPE_CHECKING

from tasks.progress import logger
from tasks.retry import shorten_retries
from tasks.tracking.retrying_client import format_error, is_transient_error
from vpp.models.trial import EpochMetrics, Trial

if TYPE_CHECKING:
    from tasks.tracking.tracker import Tracker

TrackerCall = Callable[["Tracker"], None]


class BackgroundTracker:
    """Has the trial methods of `Tracker`, which it queues in `calls` instead of running them."""

    def __init__(self) -> None:
        self.calls: SimpleQueue[tuple[str, TrackerCall] | None] = SimpleQueue()

    def start_trial(self, name: str, trial: Trial) -> None:
        self.calls.put((name, lambda tracker: tracker.start_trial(name, trial)))

    def log_trial(self, name: str, epochs: Sequence[EpochMetrics], **tags: object) -> None:
        self.calls.put((name, lambda tracker: tracker.log_trial(name, epochs, **tags)))

    def end_trial(self, name: str, status: str) -> None:
        self.calls.put((name, lambda tracker: tracker.end_trial(name, status)))


class _Backlog:
    """The calls that MLflow has not accepted yet, in order, by trial name."""

    def __init__(self, get_tracker: Callable[[], "Tracker"]) -> None:
        self._get_tracker = get_tracker
        self._calls: dict[str, deque[TrackerCall]] = defaultdict(deque)
        self._failed_names: set[str] = set()

    def add_call(self, name: str, call: TrackerCall) -> None:
        self._calls[name].append(call)

    def apply_calls(self) -> None:
        """Apply each trial's calls up to its first failure. Keep the rest for the next time."""
        for name, calls in list(self._calls.items()):
            try:
                while calls:
                    calls[0](self._get_tracker())
                    calls.popleft()
            except Exception as error:
                if name not in self._failed_names:
                    self._failed_names.add(name)
                    logger.warning(
                        f"Warning: cannot log trial {name} to MLflow. Training continues, and vpp "
                        f"will backfill it. {format_error(error)}"
                    )
                if is_transient_error(error):  # the other trials would each wait as long
                    return
            else:
                del self._calls[name]

    def warn_if_incomplete(self) -> None:
        if self._calls:
            logger.warning(
                f"Warning: MLflow's record is incomplete for trials {', '.join(self._calls)}. "
                "The run's report has their learning curves."
            )


@contextmanager
def track_in_background(get_tracker: Callable[[], "Tracker"]) -> Iterator[BackgroundTracker]:
    """Yield a tracker whose calls a thread applies, in order, to the result of `get_tracker`.

    A call that fails gives a warning, and is repeated with each later one and at the block's end,
    which waits for the thread. No error of MLflow is raised.
    """
    background_tracker, backlog, abort_event = BackgroundTracker(), _Backlog(get_tracker), Event()
    queue = background_tracker.calls

    def apply_calls() -> None:
        with shorten_retries(abort_event):
            for name, call in iter(queue.get, None):
                backlog.add_call(name, call)
                if queue.empty():  # or a long outage would cost one timeout for each queued call
                    backlog.apply_calls()
            backlog.apply_calls()
        backlog.warn_if_incomplete()

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(copy_context().run, apply_calls)
        try:
            yield background_tracker
            queue.put(None)
            future.result()
        finally:  # after an error or Ctrl-C, whether in the block or while waiting for the thread
            abort_event.set()
            queue.put(None)
