"""`vpp up` on a home that release 0.1.0 wrote, and the deployments that it registers."""

import re
import shlex
import socket
from contextlib import suppress

import httpx
import pandas as pd
import pytest

from tasks.services.http_probe import is_healthy
from tasks.services.service import LOOPBACK
from tests.support.commands import (
    PYTHON_MODULE,
    Shell,
    filter_trial_workers,
    find_home_processes,
    wait_until,
)
from tests.support.released_home import RUN_LABELS, assert_same_predictions, extract_released_home
from tests.support.servers import create_mlflow_client, find_free_port

TINY_PARAMETERS = {"folds": 2, "epochs": 2, "set": {"width": 16, "pretrain_ratio": 0}}
FINAL_STATES = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


class Stack:
    """A running local stack, with clients of its servers."""

    def __init__(self, shell, up_output):
        self.up_output = up_output
        lines = shell.invoke_vpp("env").stdout.splitlines()
        exports = dict(shlex.split(line)[1].split("=", 1) for line in lines)
        self.shell = shell.with_variables(**exports)  # as after eval "$(vpp env)"
        self.mlflow = create_mlflow_client(exports)
        login = tuple(exports["PREFECT_API_AUTH_STRING"].split(":"))
        self.prefect = httpx.Client(base_url=exports["PREFECT_API_URL"], auth=login, timeout=60)

    def get_deployment(self, name):
        return self.prefect.get(f"deployments/name/{name}/{name}").json()

    def start_deployment(self, name, **parameters):
        """Return the new flow run's id."""
        url = f"deployments/{self.get_deployment(name)['id']}/create_flow_run"
        return self.prefect.post(url, json={"parameters": parameters}).json()["id"]

    def wait_for_state(self, flow_run_id, expected_state="COMPLETED"):
        """Return the flow run's final state."""

        def get_final_state():
            state = self.prefect.get(f"flow_runs/{flow_run_id}").json()["state"]
            return state if state["type"] in FINAL_STATES else None

        state = wait_until(get_final_state, "the flow run to end")
        assert state["type"] == expected_state, state["message"]
        return state

    def run_deployment(self, name, **parameters):
        flow_run_id = self.start_deployment(name, **parameters)
        self.wait_for_state(flow_run_id)
        return flow_run_id

    def list_ray_jobs(self):
        dashboard_url = re.findall(r"http://\S+", self.up_output)[1]
        token = (self.shell.home / "secrets/ray-token").read_text()
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.get(f"{dashboard_url}/api/jobs/", headers=headers, timeout=60).json()

    def get_newest_version(self):
        return max(self.mlflow.search_model_versions(), key=lambda model: int(model.version))

    def read_submission(self, model_version):
        path = self.shell.home / "store/runs" / model_version.tags["run"] / "submission.csv"
        return pd.read_csv(path, engine="pyarrow")

    def list_cache_entries(self, *kinds):
        return {path for kind in kinds for path in self.shell.home.glob(f"store/cache/{kind}/*")}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return extract_released_home(tmp_path_factory.mktemp("stack") / "my work")


@pytest.fixture(scope="module")
def stack(released, small_data):
    """Started while Prefect's default port is in use."""
    shell = Shell(released.home, directory=released.root)
    with socket.socket() as port_blocker:
        with suppress(OSError):
            port_blocker.bind((LOOPBACK, 4200))
            port_blocker.listen()
        try:
            yield Stack(shell, shell.run_vpp("up", "--data", small_data).stdout)
        finally:
            shell.invoke_vpp("down")


@pytest.fixture(scope="module")
def feature_cache(stack):
    """The cache entries that exist after the deployment build-features."""
    entries_before = stack.list_cache_entries("matches", "features")
    stack.run_deployment("build-features")
    entries = stack.list_cache_entries("matches", "features")
    assert len(entries - entries_before) >= 2
    return entries


@pytest.fixture(scope="module")
def training(stack, feature_cache):
    """The flow run's id, the model version and the new cache entries of a train-ensemble run."""
    flow_run_id = stack.run_deployment("train-ensemble", **TINY_PARAMETERS)
    new_entries = stack.list_cache_entries("matches", "features") - feature_cache
    return flow_run_id, stack.get_newest_version(), new_entries


def test_servers_reject_cross_origin_requests(stack):
    prefect, ray, mlflow, _ = re.findall(r"http://\S+", stack.up_output)
    assert not prefect.endswith(":4200")
    headers = {"Origin": "http://example.invalid", "Content-Type": "text/plain"}
    for url, body in [
        (f"{prefect}/api/flows/", {"name": "unauthorized"}),
        (f"{ray}/api/jobs/", {"entrypoint": "true"}),
        (f"{mlflow}/api/2.0/mlflow/experiments/create", {"name": "unauthorized"}),
    ]:
        response = httpx.post(url, json=body, headers=headers)
        assert response.status_code in (401, 403), url
        assert "access-control-allow-origin" not in response.headers


def test_training_reuses_scheduled_features_and_links_results(stack, training):
    [schedule] = stack.get_deployment("build-features")["schedules"]
    assert schedule["active"]
    flow_run_id, model_version, new_cache_entries = training
    assert new_cache_entries == set()
    query = {"flow_runs": {"id": {"any_": [flow_run_id]}}}
    [summary] = stack.prefect.post("artifacts/filter", json=query).json()
    assert f"/runs/{model_version.run_id}/artifacts/report.html" in summary["data"]
    assert "MAE" in summary["data"]


def test_run_has_one_name_and_links_between_uis(stack, training):
    flow_run_id, model_version, _ = training
    prefect, _, mlflow, runs_url = re.findall(r"http://\S+", stack.up_output)
    run = stack.mlflow.get_run(model_version.run_id)
    name = run.info.run_name
    assert stack.prefect.get(f"flow_runs/{flow_run_id}").json()["name"] == name
    assert (stack.shell.home / "store/runs" / name).is_dir()
    assert name in [job["metadata"]["job_name"] for job in stack.list_ray_jobs()]
    assert f"({prefect}/runs/flow-run/{flow_run_id})" in run.data.tags["mlflow.note.content"]
    assert runs_url.startswith(f"{mlflow}/#/experiments/{run.info.experiment_id}/runs?")


def test_mlflow_password_appears_in_no_command_line_log_or_run(stack, training):
    password = stack.shell.variables["MLFLOW_TRACKING_PASSWORD"]
    assert password not in stack.up_output
    processes = find_home_processes(stack.shell.home)
    assert not [process for process in processes if password in " ".join(process.cmdline())]
    files = [path for path in stack.shell.home.rglob("*") if path.is_file()]
    names = {path.name for path in files if password.encode() in path.read_bytes()}
    assert names == {"mlflow-password", "stack.json"}


def test_predict_batch_reproduces_released_submission(stack, released, tmp_path):
    summary, output = released.get_summary("blend"), tmp_path / "pressure.parquet"
    files = {"file": str(released.data / "test.csv"), "out": str(output)}
    stack.run_deployment("predict-batch", model=summary["model"], **files)
    expected = pd.read_csv(summary["submission"], engine="pyarrow")
    assert_same_predictions(pd.read_parquet(output), expected)


def test_blend_runs_registers_weighted_blend_of_released_runs(stack, released):
    summaries = [released.get_summary(label) for label in ("lstm", "gru")]
    stack.run_deployment("blend-runs", runs=[s["run"] for s in summaries], weights=[2, 1])
    model_version = stack.get_newest_version()
    assert int(model_version.version) > len(RUN_LABELS)
    assert "blend" in model_version.tags["run"]
    assert float(model_version.tags["cv_mae"]) not in [s["cv_mae"] for s in summaries]
    assert len(stack.read_submission(model_version)) == 12 * 80


def test_served_model_reproduces_submission_and_rejects_bad_input(stack, training, small_data):
    _, model_version, _ = training
    url = f"http://{LOOPBACK}:{(port := find_free_port())}"
    options = ["-m", f"models:/vpp/{model_version.version}", "--env-manager", "local", "-p", port]
    rows = pd.read_csv(small_data / "test.csv", engine="pyarrow").head(800)

    def request_predictions(frame):
        body = {"dataframe_split": frame.to_dict("split", index=False)}
        return httpx.post(f"{url}/invocations", json=body, timeout=120)

    command = [*PYTHON_MODULE, "mlflow", "models", "serve", *options]
    with stack.shell.run_in_background(*command) as server:
        server.wait_until(lambda: is_healthy(f"{url}/ping"), "the model server")
        predicted = pd.DataFrame(request_predictions(rows).json()["predictions"])
        expected = stack.read_submission(model_version).head(800)
        pd.testing.assert_frame_equal(predicted, expected, check_exact=True)
        for invalid_rows, column in [
            (rows.drop(columns="u_in"), "u_in"),
            (rows.assign(breath_id=rows.breath_id + 0.5), "column breath_id, row 1"),
            (rows.assign(time_step=rows.time_step / 60), "time_step"),
        ]:
            response = request_predictions(invalid_rows)
            assert response.status_code == 400 and column in response.text


def test_deployment_without_data_fails_with_cause(stack):
    state = stack.wait_for_state(stack.start_deployment("train-ensemble", data=None), "FAILED")
    assert "No data" in state["message"]


def test_cancel_stops_trials_and_closes_mlflow_runs(stack, feature_cache):
    home = stack.shell.home
    flow_run_id = stack.start_deployment("train-ensemble", **TINY_PARAMETERS | {"epochs": 100_000})
    wait_until(lambda: any(home.glob("store/cache/trials/*/checkpoint*")), "a checkpoint")

    def find_trial_title():
        workers = filter_trial_workers(find_home_processes(home))
        return any(worker.cmdline()[0] == "ray::Trial[lstm-fold0-seed0]" for worker in workers)

    wait_until(find_trial_title, "a worker's title to name its trial", 30)
    [parent] = stack.mlflow.search_runs(["1"], "params.epochs = '100000' AND params.recipe != ''")
    assert (parent.info.status, len(parent.inputs.dataset_inputs)) == ("RUNNING", 2)
    stack.shell.run_command(*PYTHON_MODULE, "prefect", "flow-run", "cancel", flow_run_id)
    stack.wait_for_state(flow_run_id, "CANCELLED")

    def is_idle():
        open_runs = stack.mlflow.search_runs(["1"], "attributes.status = 'RUNNING'")
        return not open_runs and not filter_trial_workers(find_home_processes(home))

    wait_until(is_idle, "the trials and their MLflow runs to end", 30)


def test_down_stops_only_processes_started_by_up(shell):
    stack = Stack(shell, shell.run_vpp("up").stdout)
    with shell.run_in_background("sleep", 600) as unrelated:
        shell.run_vpp("down")
        assert [process.pid for process in find_home_processes(shell.home)] == [
            unrelated.process.pid
        ]
    lines = stack.shell.invoke_vpp("env").stdout.splitlines()
    assert {"unset PREFECT_API_URL", "unset MLFLOW_TRACKING_PASSWORD"} <= set(lines)
