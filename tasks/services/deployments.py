"""prefect.yaml's deployments on the local server, and the worker that runs them."""

import subprocess
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from typing import Any, Self

import httpx
import yaml

from tasks.services.service import PYTHON_MODULE, Service
from tasks.settings import get_environment
from tasks.storage import resolve_storage_path
from tasks.storage.home import ensure_home_directory
from vpp.errors import RunError

POOL = "vpp"


def create_worker(environment: dict[str, str]) -> Service:
    """Return an unstarted Prefect worker for the server that `environment` names."""

    def has_work_pool() -> bool:
        user, _, password = environment["PREFECT_API_AUTH_STRING"].partition(":")
        url = f"{environment['PREFECT_API_URL']}/work_pools/{POOL}"
        pool = httpx.get(url, auth=(user, password), timeout=60, trust_env=False)
        return pool.is_success and bool(pool.json()["base_job_template"])

    options = ["--pool", POOL, "--type", "process", "--install-policy", "never"]
    return Service(
        "worker",
        [*PYTHON_MODULE, "prefect", "worker", "start", *options],
        has_work_pool,
        environment | {"PREFECT_WORKER_QUERY_SECONDS": "2"},
    )


@dataclass(frozen=True)
class Deployments:
    definition: dict[str, Any]

    @classmethod
    def read(cls, file: Traversable, data: str | None) -> Self:
        """`data` becomes the default of each deployment that lists it, and turns schedules on."""
        if data:
            from tasks.storage.datasets import open_competition_files

            with open_competition_files(data):  # rejects a wrong path now, not at the first run
                data = str(resolve_storage_path(data))
        definition = yaml.safe_load(file.read_text())
        for deployment in definition["deployments"]:
            if "data" in deployment.get("parameters", {}):
                deployment["parameters"]["data"] = data
            for schedule in deployment.get("schedules", ()):
                schedule["active"] = bool(data)
        return cls(definition)

    def register(self, environment: dict[str, str]) -> None:
        directory = ensure_home_directory("stack")
        (directory / "prefect.yaml").write_text(yaml.safe_dump(self.definition))
        # A Prefect Cloud key in the shell would replace the local server's password.
        inherited = {k: v for k, v in get_environment().items() if k != "PREFECT_API_KEY"}
        deployed = subprocess.run(
            [*PYTHON_MODULE, "prefect", "--no-prompt", "deploy", "--all"],
            cwd=directory,
            env=inherited | environment,
            capture_output=True,
            text=True,
        )
        if deployed.returncode:
            raise RunError(f"Prefect rejected the deployments:\n{deployed.stdout}{deployed.stderr}")
