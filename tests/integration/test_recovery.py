"""The recovery service, against a real Prefect server."""

import socket
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.states import Cancelled, Completed, Crashed, Failed, Pending, Running

from flows.recovery import RecoveryPolicy, RecoveryService
from tasks.bootstrap import override_environment
from tasks.compute.client_connection import CONNECTION_LOST_MESSAGE
from tasks.services import prefect_server
from tasks.services.service import LOOPBACK
from tests.support.commands import wait_until

pytestmark = pytest.mark.slow

NO_DELAY = timedelta(0)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with override_environment({"VPP_HOME": str(tmp_path_factory.mktemp("home"))}):
        server, variables = prefect_server.create_server(temporary=False)
        with server.run_in_background():
            server.wait_until_ready()
            url, login = variables["PREFECT_API_URL"], variables["PREFECT_API_AUTH_STRING"]
            with SyncPrefectClient(url, auth_string=login) as client:
                for pool in ("vpp", "other"):
                    client.create_work_pool(WorkPoolCreate(name=pool, type="process"))
                yield client


@pytest.fixture
def create_run(client):
    def create_run_in_state(state, pool="vpp"):
        flow_id = client.create_flow_from_name("flow")
        deployment_id = client.create_deployment(flow_id, pool, work_pool_name=pool)
        run_id = client.create_flow_run_from_deployment(deployment_id).id
        client.set_flow_run_state(run_id, state, force=True)
        return run_id

    return create_run_in_state


def list_due_run_ids(client):
    """Return the ids of the runs that a worker would start now."""
    due = client.get_scheduled_flow_runs_for_work_pool("vpp", scheduled_before=datetime.now(UTC))
    return [response.flow_run.id for response in due]


def test_poll_runs_reschedules_only_interrupted_runs_in_pool(client, create_run):
    lost_connection = Failed(message=f"RunError: {CONNECTION_LOST_MESSAGE} at ray://head:10001.")
    interrupted_ids = [create_run(state) for state in (Crashed(), lost_connection)]
    other_ids = [create_run(Crashed(), pool="other")]
    other_ids += map(create_run, (Failed(message="NaN"), Cancelled(), Completed(), Running()))
    expected_states = [client.read_flow_run(run_id).state.id for run_id in other_ids]

    RecoveryService(client, RecoveryPolicy(resume_delay=NO_DELAY)).poll_runs()

    assert set(interrupted_ids) <= set(list_due_run_ids(client))
    assert [client.read_flow_run(run_id).state.id for run_id in other_ids] == expected_states


def test_poll_runs_waits_for_resume_delay_and_reachable_ray(client, create_run, monkeypatch):
    run_id, service = create_run(Crashed()), RecoveryService(client, RecoveryPolicy())
    crash_time = client.read_flow_run(run_id).state.timestamp
    with socket.socket() as head:
        head.bind((LOOPBACK, 0))
        monkeypatch.setenv("RAY_ADDRESS", f"ray://{LOOPBACK}:{head.getsockname()[1]}")
        service.poll_runs(crash_time + RecoveryPolicy.resume_delay)
        head.listen()
        service.poll_runs(crash_time)
        assert client.read_flow_run(run_id).state.is_crashed()
        service.poll_runs(crash_time + RecoveryPolicy.resume_delay)
    assert run_id in list_due_run_ids(client)


def test_poll_runs_fails_run_after_max_resume_count(client, create_run):
    run_id = create_run(Crashed())
    service = RecoveryService(client, RecoveryPolicy(resume_delay=NO_DELAY, max_resume_count=2))
    for _ in range(2):
        service.poll_runs()
        assert client.read_flow_run(run_id).state.is_scheduled()
        client.set_flow_run_state(run_id, Crashed(), force=True)
    service.poll_runs()
    service.poll_runs()
    state = client.read_flow_run(run_id).state
    assert state.is_failed()
    assert state.message == "Not resumed: interrupted 3 times in 24 hours."


def send_heartbeat(client, run_id):
    heartbeat = {
        "id": str(uuid4()),
        "event": "prefect.flow-run.heartbeat",
        "resource": {"prefect.resource.id": f"prefect.flow-run.{run_id}"},
        "occurred": datetime.now(UTC).isoformat(),
    }
    client.request("POST", "/events", json=[heartbeat])
    query = {"filter": {"id": {"id": [heartbeat["id"]]}}}
    wait_until(
        lambda: client.request("POST", "/events/filter", json=query).json()["events"],
        "the server to store the heartbeat",
    )


def test_poll_runs_reschedules_only_runs_past_heartbeat_timeout(client, create_run):
    service = RecoveryService(client, RecoveryPolicy())
    run_ids = [create_run(state) for state in (Running(), Pending(), Running())]
    cutoff_time = datetime.now(UTC)
    service.poll_runs(cutoff_time)
    send_heartbeat(client, run_ids[-1])
    run_ids.append(create_run(Pending()))

    service.poll_runs(cutoff_time + RecoveryPolicy.heartbeat_timeout)

    state_names = [client.read_flow_run(run_id).state.name for run_id in run_ids]
    assert state_names == ["AwaitingRetry", "AwaitingRetry", "Running", "Pending"]


def test_failed_request_restarts_heartbeat_timeout(client, create_run, monkeypatch):
    service, run_id = RecoveryService(client, RecoveryPolicy()), create_run(Running())
    start_time, timeout = datetime.now(UTC), RecoveryPolicy.heartbeat_timeout
    service.poll_runs(start_time)
    with monkeypatch.context() as patch:
        patch.delitem(client._client.headers, "Authorization")
        service.poll_runs(start_time)

    service.poll_runs(start_time + timeout)
    assert client.read_flow_run(run_id).state.is_running()
    service.poll_runs(start_time + 2 * timeout)
    assert client.read_flow_run(run_id).state.is_scheduled()
