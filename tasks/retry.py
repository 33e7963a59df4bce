"""The retry policy of S3, MLflow and Ray's start: repeat a failed call until a deadline."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from threading import Event
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential, wait_random

CLEANUP_TIMEOUT_SECONDS = 5
MAX_BACKOFF_SECONDS = 5

logger = logging.getLogger("vpp")

Result = TypeVar("Result")

_is_cleanup: ContextVar[Callable[[], bool]] = ContextVar("is_cleanup", default=lambda: False)
_outage_seconds: ContextVar[float] = ContextVar("outage_seconds", default=0)


@dataclass(frozen=True)
class RetryPolicy:
    """`timeout_seconds` counts from the first failure, so a long transfer doesn't consume it."""

    timeout_seconds: float
    is_transient: Callable[[BaseException], bool]
    format_error: Callable[[BaseException], str] = str  # must omit credentials

    def call_operation(self, action: str, operation: Callable[[], Result]) -> Result:
        """Return `operation()`, or raise its permanent or last error. The log names `action`."""
        failure_times: list[float] = []
        start_time = attempt_time = time.monotonic()

        def should_stop(state: RetryCallState) -> bool:
            failure_times.append(time.monotonic())
            return failure_times[-1] - failure_times[0] >= self._get_timeout_seconds()

        def log_first_failure(state: RetryCallState) -> None:
            if state.attempt_number == 1 and state.outcome and (error := state.outcome.exception()):
                logger.warning(
                    f"Warning: cannot {action}: {self.format_error(error).rstrip('.')}. "
                    f"Retrying for up to {self._get_timeout_seconds():g} s (VPP_RETRY_SECONDS)."
                )

        def run_attempt() -> Result:
            nonlocal attempt_time
            attempt_time = time.monotonic()
            return operation()

        result = Retrying(
            retry=retry_if_exception(self.is_transient),
            stop=should_stop,
            wait=wait_exponential(0.25, MAX_BACKOFF_SECONDS) + wait_random(0, 0.25),
            before_sleep=log_first_failure,
            reraise=True,
        )(run_attempt)
        if failure_times:
            _outage_seconds.set(get_outage_seconds() + attempt_time - start_time)
            logger.info(f"Retry succeeded after {time.monotonic() - start_time:.0f} s: {action}")
        return result

    def _get_timeout_seconds(self) -> float:
        if _is_cleanup.get()():
            return min(self.timeout_seconds, CLEANUP_TIMEOUT_SECONDS)
        return self.timeout_seconds


@contextmanager
def shorten_retries(event: Event | None = None) -> Iterator[None]:
    """In the block, cap each timeout at CLEANUP_TIMEOUT_SECONDS, once any `event` is set.

    Otherwise each cleanup step of a failed or interrupted run would wait for the whole deadline.
    """
    token = _is_cleanup.set(event.is_set if event else lambda: True)
    try:
        yield
    finally:
        _is_cleanup.reset(token)


def get_outage_seconds() -> float:
    """Return the total seconds that this thread has spent on failed attempts and backoff."""
    return _outage_seconds.get()
