"""A team's services: Prefect, MLflow, S3 and Ray nodes, each a server of its own."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory

import psutil

from tasks.services import mlflow_server, prefect_server, ray_head
from tasks.services.service import LOOPBACK, Service
from tasks.storage.home import get_vpp_home
from tasks.tracking.tracker import create_client
from tests.support.commands import Shell, filter_trial_workers
from tests.support.machine import CHECKOUT, get_unshare_prefix
from tests.support.servers import create_mlflow_client, find_free_port, start_service

RAY_NODE_SCRIPT = Path(__file__).with_name("ray_node.py")


class RayNode:
    def __init__(self, directory, variables, masked_paths=(), **settings):
        settings |= {"directory": str(directory), "masked_paths": list(map(str, masked_paths))}
        command = [sys.executable, "-P", str(RAY_NODE_SCRIPT), json.dumps(settings)]
        ready_file = directory / "ready"
        self.service = Service(
            f"ray-{directory.name}",
            [*get_unshare_prefix("mount"), *command] if masked_paths else command,
            lambda: ready_file.exists() and bool(ready_file.read_text()),
            variables | {"VPP_HOME": str(directory), "PYTHONPATH": ""},
        )
        start_service(self.service)
        self.cluster_address, self.id = ready_file.read_text().split()

    def find_trial_workers(self):
        supervisor = psutil.Process(self.service.process.pid)
        return filter_trial_workers(supervisor.children(recursive=True))


class Cluster:
    """Starts with the head alone. The worker node sees neither the tests' files nor vpp's code."""

    def __init__(self, tmp_path_factory, minio, exit_stack: ExitStack):
        self._tmp_path_factory, self._exit_stack = tmp_path_factory, exit_stack
        prefect, prefect_variables = prefect_server.create_server(temporary=True)
        exit_stack.enter_context(prefect.run_in_background())
        self.server_home = get_vpp_home()
        create_client()  # creates the database, before the server opens it
        self.mlflow_port, client_port = find_free_port(), find_free_port()
        self.mlflow_server, mlflow_variables = mlflow_server.create_server(self.mlflow_port)
        exit_stack.enter_context(self.mlflow_server.run_in_background())

        self._ray_variables = ray_head.NODE_ENVIRONMENT | {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": token_hex(24),
            "RAY_health_check_period_ms": "1000",  # detects a lost node in seconds
        }
        # A short path, since it holds sockets.
        self.session_root = exit_stack.enter_context(TemporaryDirectory(prefix="ray-"))
        self.head = self._start_node(temp_dir=self.session_root, ray_client_server_port=client_port)
        self.worker_node = None
        self.client_address = f"ray://{LOOPBACK}:{client_port}"
        prefect.wait_until_ready()
        self.mlflow_server.wait_until_ready()

        self.mlflow = create_mlflow_client(mlflow_variables)
        variables = minio.variables | self._ray_variables | prefect_variables | mlflow_variables
        variables |= {"RAY_ADDRESS": self.head.cluster_address, "VPP_CHECKPOINT_SECONDS": "0"}
        home, directory = map(tmp_path_factory.mktemp, ("driver", "work"))
        self.shell = Shell(home, variables, directory)

    def start_worker_node(self):
        packages = [CHECKOUT / package for package in ("vpp", "tasks", "flows")]
        masked_paths = [self._tmp_path_factory.getbasetemp(), self.session_root, *packages]
        self.worker_node = self._start_node(
            masked_paths=masked_paths, gcs_address=self.head.cluster_address
        )

    def find_trial_workers(self):
        return self.head.find_trial_workers() + self.worker_node.find_trial_workers()

    def search_runs(self, filter_string=""):
        """Return the MLflow runs that match `filter_string`, newest first."""
        experiment = self.mlflow.get_experiment_by_name("vpp").experiment_id
        return self.mlflow.search_runs([experiment], filter_string)

    def list_open_runs(self):
        return self.search_runs("attributes.status = 'RUNNING'")

    def list_trials(self, summary):
        [parent] = self.search_runs(f"attributes.run_name = '{summary['run']}'")
        return self.search_runs(f"tags.mlflow.parentRunId = '{parent.info.run_id}'")

    def _start_node(self, **settings):
        node = RayNode(self._tmp_path_factory.mktemp("node"), self._ray_variables, **settings)
        self._exit_stack.callback(node.service.stop)
        return node
