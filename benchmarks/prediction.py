"""Prediction speed beside the release, on simulated breaths, each command in its own process.

python -m benchmarks.prediction [batch] [served] [--size 0.1] [--repeats 1]

Each version trains its default model for one epoch on 2,000 breaths. The networks' speed doesn't
depend on their accuracy, but the second match's does a little, since it searches near their output.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import click
import httpx
import numpy as np

import vpp
from benchmarks.commands import TEST_BREATH_COUNT, measure_python, write_simulated_file
from benchmarks.environment import create_empty_home
from benchmarks.release import CURRENT, Checkout, extract_release
from tasks.services.http_probe import is_healthy
from tasks.services.service import LOOPBACK, Service, bind_listener

TRAIN_BREATH_COUNT = 2000
REQUEST_COUNT = 200
ROUND_COUNT = 3  # of all requests; the lowest median counts

API_SCRIPT = "import sys, vpp; vpp.predict(vpp.read(sys.argv[1]), sys.argv[2])"
SINGLE_BREATH_SCRIPT = """
import statistics, sys, time, vpp
model, seconds = vpp.load(sys.argv[2]), []
for _, rows in vpp.read(sys.argv[1]).groupby("breath_id"):
    start = time.perf_counter()
    vpp.predict(rows, model)
    seconds.append(time.perf_counter() - start)
print(1000 * statistics.median(seconds))
"""


class TrainedModel(NamedTuple):
    checkout: Checkout
    directory: Path
    uri: str
    tracking_uri: str


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(["batch", "served"]))
@click.option("--size", default=1.0, show_default=True, help="Fraction of the full data.")
@click.option("--repeats", default=2, show_default=True, help="Runs of which the fastest counts.")
def main(names: tuple[str, ...], size: float, repeats: int) -> None:
    with create_empty_home() as directory, extract_release() as release:
        train = write_simulated_file(
            directory / "train.csv", TRAIN_BREATH_COUNT, include_pressure=True
        )
        released = train_model(release, train, directory / "release-home")
        current = train_model(CURRENT, train, directory / "current-home")
        if not names or "batch" in names:
            benchmark_batch(released, current, directory, round(size * TEST_BREATH_COUNT), repeats)
        if not names or "served" in names:
            benchmark_single_breath(released, current, directory)


def train_model(checkout: Checkout, train: Path, home: Path) -> TrainedModel:
    """Return the default model of `checkout`. Training also compiles its matcher."""
    output = subprocess.check_output(
        [*checkout.vpp_command, "run", "--train", train, "--epochs", "1", "--json"],
        env=checkout.get_environment(VPP_HOME=str(home)),
    )
    summary = json.loads(output)
    directory = Path(summary["report"]).with_name("model")
    return TrainedModel(checkout, directory, summary["model"], summary["mlflow_tracking_uri"])


def benchmark_batch(
    released: TrainedModel, current: TrainedModel, directory: Path, breath_count: int, repeats: int
) -> None:
    test = write_simulated_file(directory / "test.csv", breath_count)
    predict_command = ["-m", "flows.cli", "predict", test, "--out", directory / "out.csv"]
    for label, arguments in [
        ("vpp predict", [*predict_command, "--model"]),
        ("vpp.read and vpp.predict", ["-c", API_SCRIPT, test]),
    ]:
        baseline, own_model, released_model = (
            measure_python(*arguments, model.directory, repeat_count=repeats, checkout=checkout)
            for checkout, model in [
                (released.checkout, released),
                (CURRENT, current),
                (CURRENT, released),
            ]
        )
        print(f"{label}, {breath_count:,} simulated breaths (target: 2 times faster)")
        print(f"  {released.checkout.name}: {baseline}")
        for name, usage in [("default model", own_model), ("release's model", released_model)]:
            speedup = baseline.seconds / usage.seconds
            print(f"  current, {name}: {usage}: {speedup:.2f} times faster", flush=True)


def benchmark_single_breath(released: TrainedModel, current: TrainedModel, directory: Path) -> None:
    requests = write_simulated_file(directory / "requests.csv", REQUEST_COUNT)
    breaths = [rows for _, rows in vpp.read(requests).groupby("breath_id")]
    models = (released, current)
    with (
        chdir(directory),  # uvicorn puts the working directory on the import path
        serve_model(released) as send_to_released,
        serve_model(current) as send_to_current,
    ):
        # The two alternate, so that a change in the machine's load affects both.
        rounds = [
            [
                (measure_median_milliseconds(send, breaths), measure_in_process(model, requests))
                for model, send in zip(models, (send_to_released, send_to_current), strict=True)
            ]
            for _ in range(ROUND_COUNT)
        ]
    print("One simulated breath, at the median (target: no slower)")
    for model, (served, in_process) in zip(models, np.min(rounds, axis=0), strict=True):
        print(
            f"  {model.checkout.name}: {served:.1f} ms through `mlflow models serve`, "
            f"{in_process:.1f} ms in process"
        )


def measure_in_process(model: TrainedModel, requests: Path) -> float:
    """Return the median milliseconds of `vpp.predict` for each breath in the file `requests`."""
    arguments = ["-W", "ignore", "-c", SINGLE_BREATH_SCRIPT, requests, model.directory]
    command = [*model.checkout.python_command, *arguments]
    return float(subprocess.check_output(command, env=model.checkout.get_environment()))


@contextmanager
def serve_model(model: TrainedModel) -> Iterator[Callable[[Any], None]]:
    """Yield a function that sends a DataFrame to a server of `model`."""
    with bind_listener() as listener:
        port = listener.getsockname()[1]
    options = ["-m", model.uri, "--env-manager", "local", "--port", str(port)]
    # The supervisor is the current checkout's, so only the server gets the model's import path.
    import_path = f"PYTHONPATH={model.checkout.directory}"
    python_command = ["env", import_path, *model.checkout.python_command]
    server = Service(
        "model",
        [*python_command, "-m", "mlflow", "models", "serve", *options],
        lambda: is_healthy(f"http://{LOOPBACK}:{port}/ping"),
        {
            "MLFLOW_TRACKING_URI": model.tracking_uri,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # for uvicorn
        },
    )
    with server.run_in_background(), httpx.Client(timeout=120, trust_env=False) as client:
        server.wait_until_ready()

        def send_request(rows: Any) -> None:
            body = {"dataframe_split": rows.to_dict("split", index=False)}
            client.post(f"http://{LOOPBACK}:{port}/invocations", json=body).raise_for_status()

        yield send_request


def measure_median_milliseconds(function: Callable[[Any], object], inputs: list[Any]) -> float:
    seconds = []
    for argument in inputs:
        start = perf_counter()
        function(argument)
        seconds.append(perf_counter() - start)
    return 1000 * median(seconds)


if __name__ == "__main__":
    main()
