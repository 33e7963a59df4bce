"""`vpp run` from end to end, with embedded servers in a new home.

python -m benchmarks.pipeline [tiny] [trials] [real] [full]

`real` reads the directory that VPP_REAL_DATA names. The others use simulated breaths.
"""

import json
import subprocess
import sys
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import mkdtemp
from time import perf_counter
from typing import Any, NamedTuple

import click
import pandas as pd
import psutil

import vpp
from benchmarks.commands import (
    TEST_BREATH_COUNT,
    TRAIN_BREATH_COUNT,
    measure_python,
    write_simulated_file,
)
from benchmarks.environment import create_empty_home, find_real_directory
from benchmarks.prediction import measure_median_milliseconds
from benchmarks.release import CURRENT, Checkout, extract_release
from vpp.recipes import load_recipe

TINY_ARGUMENTS = ["--folds", "2", "--epochs", "2"]
LABELLED_FILE_NAMES = ("as-saved/first_30_steps_from_r.csv", "train.csv")


class RunMeasurement(NamedTuple):
    seconds: float
    gigabytes: float  # peak memory of the process tree
    stage_seconds: dict[str, float]
    summary: dict[str, Any]


def benchmark_tiny_run(directory: Path) -> None:
    data = simulate_competition(directory, 160, 140)
    compile_matcher(directory, CURRENT)
    first_run, cached_run = (measure_run("--data", data, *TINY_ARGUMENTS) for _ in range(2))
    print(f"A tiny run in a new home: {first_run.seconds:.0f} s (target 45 s)")
    print(f"The same run, all cached: {cached_run.seconds:.0f} s (target 20 s)")
    imports = measure_python("-c", "import mlflow, prefect.flows, ray.tune, torch")
    print(f"  baseline, importing the four frameworks once: {imports.seconds:.1f} s")


def benchmark_trial_overhead(directory: Path) -> None:
    train = write_simulated_file(directory / "train.csv", 20, include_pressure=True)
    minimal_overrides = {"folds": 10, "epochs": 1, "width": 4, "layers": 1, "pretrain_ratio": 0}
    for trial_count in (100, 1000):
        overrides = minimal_overrides | {"seeds": trial_count // 10, "first_seed": trial_count}
        measurement = measure_run(
            "--train", train, *(f"--set={key}={value}" for key, value in overrides.items())
        )
        per_trial = (
            f"{measurement.seconds / trial_count:.2f} s each, start-up and training included"
        )
        print(f"{trial_count:,} trials: {measurement.seconds:.0f} s, or {per_trial} (target 1 s)")
    baseline_seconds = measure_trial_seconds(train, minimal_overrides)
    print(f"  baseline, a trial in a plain loop: {baseline_seconds:.2f} s")


def benchmark_real_run(directory: Path) -> None:
    if real_directory := find_real_directory():
        compare_real_runs(real_directory, directory)
    else:
        print("Skipping the run on real breaths, since VPP_REAL_DATA is unset.")


def write_labelled_file(real_directory: Path, directory: Path) -> Path:
    """Join the real labelled files."""
    path = directory / "train.csv"
    frames = [vpp.read(real_directory / name) for name in LABELLED_FILE_NAMES]
    pd.concat(frames).to_csv(path, index=False)
    return path


def compare_real_runs(real_directory: Path, directory: Path) -> dict[str, list[RunMeasurement]]:
    train = write_labelled_file(real_directory, directory)
    arguments = ["--train", train, "--test", real_directory / "test.csv"]
    print("The default run on real breaths, with three seeds (target: 2 times, MAE no worse):")
    return compare_with_release(
        directory, [[*arguments, f"--set=first_seed={seed}"] for seed in range(3)]
    )


def benchmark_full_run(directory: Path) -> None:
    data = simulate_competition(directory, TRAIN_BREATH_COUNT, TEST_BREATH_COUNT)
    print("The default run at full size, simulated (target: 1.5 times, MAE no worse, 6 GB):")
    for name, [measurement] in compare_with_release(directory, [["--data", data]]).items():
        files = [measurement.summary["submission"], data / "test_truth.csv"]
        score = subprocess.check_output([*CURRENT.vpp_command, "score", *files, "--json"])
        print(f"  {name}: MAE of the submission {json.loads(score)['mae']:.4f}")


def compare_with_release(
    directory: Path, argument_lists: list[list[Any]]
) -> dict[str, list[RunMeasurement]]:
    """Run the release and this checkout with each of `argument_lists`, each in a new home."""
    measurements: dict[str, list[RunMeasurement]] = {}
    with extract_release() as release:
        for checkout in (release, CURRENT):
            compile_matcher(directory, checkout)
        for arguments, checkout in product(argument_lists, (release, CURRENT)):
            run = measure_run(*arguments, checkout=checkout, VPP_HOME=mkdtemp(dir=directory))
            measurements.setdefault(checkout.name, []).append(run)
            stages = ", ".join(
                f"{name} {seconds:.0f}" for name, seconds in run.stage_seconds.items()
            )
            print(
                f"  {checkout.name}: {run.seconds:.0f} s ({stages}), {run.gigabytes:.1f} GB, "
                f"out-of-fold MAE {run.summary['cv_mae']:.4f}",
                flush=True,
            )
    baseline, current = (fmean(run.seconds for run in runs) for runs in measurements.values())
    maes = (fmean(run.summary["cv_mae"] for run in runs) for runs in measurements.values())
    print(f"  {baseline / current:.2f} times faster; MAE " + " to ".join(f"{m:.4f}" for m in maes))
    return measurements


def compile_matcher(directory: Path, checkout: Checkout) -> None:
    file = write_simulated_file(directory / "one_breath.csv", 1, include_pressure=False)
    command = [*checkout.vpp_command, "match", file, "--out", directory / "matches.csv"]
    subprocess.run(command, env=checkout.get_environment(), check=True, capture_output=True)


def simulate_competition(directory: Path, train_count: int, test_count: int) -> Path:
    (data := directory / "data").mkdir()
    sizes = ["--breaths", str(train_count), "--test-breaths", str(test_count)]
    measure_python("-m", "flows.cli", "simulate", "--out", data, *sizes)
    return data


def measure_run(
    *arguments: str | Path, checkout: Checkout = CURRENT, **variables: str
) -> RunMeasurement:
    start, peak_bytes = perf_counter(), 0
    command = [*checkout.vpp_command, "run", *arguments, "--json"]
    environment = checkout.get_environment(**variables)
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        while process.returncode is None:
            peak_bytes = max(peak_bytes, measure_process_tree_memory(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
        seconds, (output, _) = perf_counter() - start, process.communicate()
    if process.returncode:
        sys.exit(f"vpp run failed with exit code {process.returncode}.")
    summary = json.loads(output)
    record = json.loads(Path(summary["report"]).with_name("run.json").read_text())
    return RunMeasurement(seconds, peak_bytes / 1e9, record["timings"], summary)


def measure_process_tree_memory(pid: int) -> int:
    """Return the total PSS in bytes, or the RSS where PSS is unavailable (outside Linux)."""
    root, total = psutil.Process(pid), 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total


def measure_trial_seconds(train: Path, overrides: dict[str, int]) -> float:
    from vpp.features import build_examples
    from vpp.matcher import match_blind
    from vpp.tables import read_breaths
    from vpp.training.planning import plan_trials
    from vpp.training.trainer import Trainer

    recipe, breaths = load_recipe("quick", overrides), read_breaths(train)
    features = recipe.networks[0].features
    examples = build_examples(breaths, match_blind(breaths), features, recipe.window)

    def train_trial(trial: Any) -> None:
        list(Trainer(trial, examples, None, "cpu").train_epochs())

    return measure_median_milliseconds(train_trial, plan_trials(recipe, len(breaths))) / 1000


BENCHMARKS = {
    "tiny": benchmark_tiny_run,
    "trials": benchmark_trial_overhead,
    "real": benchmark_real_run,
    "full": benchmark_full_run,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
def main(names: tuple[str, ...]) -> None:
    for name in names or BENCHMARKS:
        with create_empty_home() as directory:
            BENCHMARKS[name](directory)


if __name__ == "__main__":
    main()
