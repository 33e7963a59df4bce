"""Reschedule the work pool's flow runs that lost their driver or their connection to Ray.

Prefect marks a run as crashed only if its worker survives, and never reschedules it. Its
automations can do both, but with no limit on the attempts, and they would take an outage of the
server for a crash. A rescheduled run resumes from the store.

Usage: python -m flows.recovery
"""

import logging
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import (
    FlowRunFilter,
    FlowRunFilterState,
    FlowRunFilterStateType,
    WorkPoolFilter,
    WorkPoolFilterName,
)
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.states import AwaitingRetry, Crashed, Failed

from tasks.compute.client_connection import CONNECTION_LOST_MESSAGE
from tasks.preflight import check_ray
from tasks.services.deployments import POOL
from tasks.settings import get_settings
from tasks.storage.leases import LEASE_TIMEOUT_SECONDS
from vpp.errors import InputError

POLL_INTERVAL_SECONDS = 15

logger = logging.getLogger("vpp.recovery")


@dataclass(frozen=True)
class RecoveryPolicy:
    # Over three of Prefect's heartbeat intervals. The lost driver's lease has expired by then.
    heartbeat_timeout: timedelta = timedelta(seconds=LEASE_TIMEOUT_SECONDS)
    # Ray continues a lost ray:// client's trials for 30 s, and two attempts must not overlap.
    # A worker also reports each crash twice, and the second report would end the new attempt.
    resume_delay: timedelta = timedelta(seconds=60)
    max_resume_count: int = 5  # of one run, within `resume_window`
    resume_window: timedelta = timedelta(hours=24)


class RecoveryService:
    def __init__(self, client: SyncPrefectClient, policy: RecoveryPolicy) -> None:
        self._client = client
        self._policy = policy
        self._connected_since: datetime | None = None

    def poll_runs(self, now: datetime | None = None) -> None:
        """Mark unresponsive runs as crashed, and reschedule interrupted ones. Logs API errors."""
        now = now or datetime.now(UTC)
        self._connected_since = self._connected_since or now
        try:
            # Heartbeats are lost while the server is down, so an outage restarts the timeout.
            if self._connected_since <= now - self._policy.heartbeat_timeout:
                self._crash_unresponsive_runs(now - self._policy.heartbeat_timeout)
            self._resume_interrupted_runs(now)
        except (httpx.HTTPError, ObjectNotFound) as error:
            self._connected_since = None
            logger.warning(f"A request to Prefect failed, and will be retried: {error!r}")

    def _crash_unresponsive_runs(self, cutoff_time: datetime) -> None:
        for run in self._list_runs(StateType.PENDING, StateType.RUNNING):
            is_new = run.state and run.state.timestamp > cutoff_time
            if not is_new and not self._has_heartbeat(run, cutoff_time):
                seconds = self._policy.heartbeat_timeout.total_seconds()
                self._set_state(run, Crashed(message=f"No heartbeat for {seconds:g} s."))

    def _resume_interrupted_runs(self, now: datetime) -> None:
        window_start = now - self._policy.resume_window
        max_count = self._policy.max_resume_count
        for run in self._list_runs(StateType.CRASHED, StateType.FAILED):
            if not run.state or not _is_interruption(run.state, window_start):
                continue
            if run.state.timestamp > now - self._policy.resume_delay:
                continue
            states = self._client.read_flow_run_states(run.id)
            count = sum(_is_interruption(state, window_start) for state in states)
            if count > max_count:
                hours = self._policy.resume_window / timedelta(hours=1)
                message = f"Not resumed: interrupted {count} times in {hours:g} hours."
                self._set_state(run, Failed(message=message))
            elif _is_ray_reachable():  # or the new attempt would fail its preflight check
                message = f"Resuming after interruption {count} of at most {max_count}."
                self._set_state(run, AwaitingRetry(message=message))

    def _list_runs(self, *state_types: StateType) -> list[FlowRun]:
        """Return the pool's runs in `state_types`: one page, with the last to end first."""
        state_filter = FlowRunFilterState(type=FlowRunFilterStateType(any_=list(state_types)))
        return self._client.read_flow_runs(
            flow_run_filter=FlowRunFilter(state=state_filter),
            work_pool_filter=WorkPoolFilter(name=WorkPoolFilterName(any_=[POOL])),
            sort=FlowRunSort.END_TIME_DESC,
        )

    def _has_heartbeat(self, run: FlowRun, cutoff_time: datetime) -> bool:
        event_filter = {
            "occurred": {"since": cutoff_time.isoformat()},
            "event": {"name": ["prefect.flow-run.heartbeat"]},
            "resource": {"id": [f"prefect.flow-run.{run.id}"]},
        }
        body = {"filter": event_filter, "limit": 1}
        return bool(self._client.request("POST", "/events/filter", json=body).json()["events"])

    def _set_state(self, run: FlowRun, state: State) -> None:
        # Not forced, so the server rejects the crash of a run that has just ended.
        result = self._client.set_flow_run_state(run.id, state)
        logger.info(f"{run.name}: {state.message} ({result.status.value})")


def _is_interruption(state: State, cutoff_time: datetime) -> bool:
    """Return whether `state` is a crash or a lost connection to Ray, after `cutoff_time`."""
    is_disconnection = state.is_failed() and CONNECTION_LOST_MESSAGE in (state.message or "")
    return (state.is_crashed() or is_disconnection) and state.timestamp > cutoff_time


def _is_ray_reachable() -> bool:
    try:
        check_ray()
    except InputError:
        logger.warning("An interrupted run is waiting for the cluster at RAY_ADDRESS.")
        return False
    return True


def run_service(policy: RecoveryPolicy) -> None:
    """Poll the server at PREFECT_API_URL until this process is terminated."""
    if not get_settings().prefect_api_url:
        raise SystemExit("PREFECT_API_URL must be the URL of a Prefect server; it is unset.")
    logger.setLevel(logging.INFO)
    with get_client(sync_client=True) as client:
        service = RecoveryService(client, policy)
        while True:
            service.poll_runs()
            time.sleep(POLL_INTERVAL_SECONDS)


if __name__ == "__main__":
    run_service(RecoveryPolicy())
