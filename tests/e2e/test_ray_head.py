"""An embedded Ray head forks its workers, and survives a slow start or its fork server's exit."""

import os
import sys
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest
import ray

from tasks.compute.cluster import Cluster
from tasks.services import ray_head
from tasks.storage import resolve_storage_path
from tests.support.commands import wait_until

pytestmark = pytest.mark.slow


def find_descendants(head, text):
    processes = []
    for process in psutil.Process(head.service.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if text in " ".join(process.cmdline()):
                processes.append(process)
    return processes


def test_head_restarts_after_agent_timeout_and_serves_workers_and_dashboard(tmp_path, caplog):
    @ray.remote
    class Worker:
        def describe(self):
            return os.getppid(), "vpp.training.trainer" in sys.modules

    with ExitStack() as exit_stack:
        head = exit_stack.enter_context(ray_head.run_temporary_head())
        wait_until(lambda: find_descendants(head, "raylet/raylet"), "the raylet", 120)
        [raylet] = find_descendants(head, "raylet/raylet")[:1]
        wait_until(raylet.children, "the raylet's agents", 120)
        raylet.children()[0].suspend()
        Cluster("job", "cpu", resolve_storage_path(tmp_path / "lease"), exit_stack).connect()
        assert "The raylet exited" in head.service.log_file.read_text()
        assert "cannot start Ray: its agents timed out" in caplog.text

        [fork_server] = find_descendants(head, "tasks.compute.fork_server")
        assert ray.get(Worker.remote().describe.remote()) == (fork_server.pid, True)
        fork_server.kill()
        worker = Worker.remote()
        assert not ray.get(worker.describe.remote())[1]

        wait_until(head.describe_dashboard, "the dashboard", 300)
        url = f"{head.describe_dashboard().split()[0]}/api/v0/actors"
        assert httpx.get(url, trust_env=False).status_code == 401
        headers = {"Authorization": f"Bearer {ray_head.get_token_file().read_text()}"}
        response = httpx.get(url, headers=headers, trust_env=False, timeout=120)
        assert response.json()["data"]["result"]["total"] == 2
