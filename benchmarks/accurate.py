"""Out-of-fold MAE of the recipe `accurate`, with paired bootstrap intervals.

python -m benchmarks.accurate [real] [simulated] [--seeds N]

`real` reads the directory that VPP_REAL_DATA names, and compares with the release's `quick`.
"""

import subprocess
from pathlib import Path
from time import process_time

import click
import numpy as np
import pandas as pd
import torch

import vpp
from benchmarks.accuracy import simulate_split
from benchmarks.environment import create_empty_home, require_real_directory
from benchmarks.pipeline import (
    RunMeasurement,
    compare_real_runs,
    measure_run,
    write_labelled_file,
)
from benchmarks.release import CURRENT, Checkout, extract_release
from vpp.data.breaths import Breaths
from vpp.evaluation.bootstrap import bootstrap_mae_difference
from vpp.evaluation.interval_coverage import cross_validate_intervals
from vpp.evaluation.metrics import sum_errors_by_breath
from vpp.predictor import Predictor
from vpp.recipes import load_recipe
from vpp.tables import read_breaths
from vpp.train_api import train_predictor

SIMULATED_BREATH_COUNT = 10_000
# Each checkout predicts with its own matcher and post-processing.
PREDICT_OUT_OF_FOLD = """
import sys
from pathlib import Path
import numpy as np
from vpp.predictor import Predictor
from vpp.tables import read_breaths

model, breaths, output = map(Path, sys.argv[1:])
np.save(output, Predictor.load(model).predict_out_of_fold(read_breaths(breaths)).pressure)
"""


def benchmark_real_breaths(directory: Path, overrides: dict[str, int]) -> None:
    real_directory = require_real_directory("name only `simulated`")
    train_file = write_labelled_file(real_directory, directory)
    float32_file = directory / "train_float32.parquet"
    dtypes = dict.fromkeys(("time_step", "u_in"), np.float32)
    vpp.read(train_file).astype(dtypes).to_parquet(float32_file)

    set_options = [f"--set={key}={value}" for key, value in overrides.items()]
    test_file = write_unlabelled_file(real_directory, directory)
    arguments = ["--train", train_file, "--test", test_file, *set_options]
    release_runs, quick_runs = compare_real_runs(real_directory, directory).values()
    run = measure_run(*arguments, "--recipe", "accurate")
    print(f"accurate: {run.seconds / 60:.1f} min (target 30), {run.gigabytes:.1f} GB")

    train = read_breaths(train_file, need_pressure=True)
    with extract_release() as release:
        for label, file, target in (
            ("as recorded", train_file, 0.75),
            ("float32", float32_file, 0.6),
        ):
            print(f"{len(train):,} real breaths, {label} (target for accurate: {target}):")
            baseline = compute_mean_errors(release, release_runs, file, train)
            for name, runs in (("quick", quick_runs), ("accurate", [run])):
                print_ratio(name, compute_mean_errors(CURRENT, runs, file, train), baseline, train)

    prediction = Predictor.load(get_model_directory(run)).predict_out_of_fold(train)
    print(f"Intervals (target: 87 to 93%): {cross_validate_intervals(train, prediction)}")


def benchmark_simulated_breaths(directory: Path, overrides: dict[str, int]) -> None:
    torch.set_num_threads(1)
    train, test = simulate_split(SIMULATED_BREATH_COUNT)
    print(f"{len(train):,} simulated breaths, against quick (target: at most 1):")
    errors = {}
    for name, recipe_overrides in (("quick", {}), ("accurate", overrides)):
        start = process_time()
        predictor = train_predictor(load_recipe(name, recipe_overrides), train, test)
        print(f"  {name} trained in {process_time() - start:.0f} CPU seconds", flush=True)
        errors[name] = sum_errors_by_breath(train, predictor.predict_out_of_fold(train).pressure)[0]
    print_ratio("accurate", errors["accurate"], errors["quick"], train)


def write_unlabelled_file(real_directory: Path, directory: Path) -> Path:
    """Join the two unlabelled files, whose ids overlap."""
    path = directory / "unlabelled.parquet"
    first, second = (vpp.read(real_directory / name) for name in ("test.csv", "unlabelled.parquet"))
    second[["id", "breath_id"]] += first[["id", "breath_id"]].max()
    pd.concat([first, second]).to_parquet(path, index=False)
    return path


def get_model_directory(run: RunMeasurement) -> Path:
    return Path(run.summary["report"]).with_name("model")


def compute_mean_errors(
    checkout: Checkout, runs: list[RunMeasurement], file: Path, train: Breaths
) -> np.ndarray:
    """Return (breaths,): the mean over `runs` of the summed absolute errors, out of fold.

    `file` holds the breaths of `train`, at any precision.
    """
    errors, output = [], file.with_name("pressure.npy")
    for run in runs:
        arguments = ["-c", PREDICT_OUT_OF_FOLD, get_model_directory(run), file, output]
        command = [*checkout.python_command, *arguments]
        subprocess.run(command, env=checkout.get_environment(), check=True)
        errors.append(sum_errors_by_breath(train, np.load(output))[0])
    return np.mean(errors, axis=0)


def print_ratio(name: str, errors: np.ndarray, baseline: np.ndarray, train: Breaths) -> None:
    step_counts = sum_errors_by_breath(train, train.truth)[1]
    # A ratio of two sums is an MAE whose step counts are the baseline's errors. The offset keeps
    # the breaths that the baseline predicts exactly in the sample.
    ratio, low, high = bootstrap_mae_difference(errors, np.zeros_like(errors), baseline + 1e-12)
    mae, baseline_mae = (values.sum() / step_counts.sum() for values in (errors, baseline))
    print(
        f"  {name}: MAE {mae:.4f} against {baseline_mae:.4f}, "
        f"ratio {ratio:.3f} (95% interval {low:.3f} to {high:.3f})",
        flush=True,
    )


BENCHMARKS = {"real": benchmark_real_breaths, "simulated": benchmark_simulated_breaths}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--seeds", type=int, help="Train this many seeds of accurate instead of all.")
def main(names: tuple[str, ...], seeds: int | None) -> None:
    for name in names or BENCHMARKS:
        with create_empty_home() as directory:
            BENCHMARKS[name](directory, {"seeds": seeds} if seeds else {})


if __name__ == "__main__":
    main()
