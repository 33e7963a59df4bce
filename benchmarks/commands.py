"""Time and peak memory of the commands that need no server, each in its own process.

python -m benchmarks.commands [PART...] [--size 0.1] [--no-tenfold]

At full size, the tenfold row needs 4 GB of temporary files, which are removed afterwards.
"""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import click

from benchmarks.environment import find_real_directory
from benchmarks.release import CURRENT, Checkout, extract_release

TRAIN_BREATH_COUNT, TEST_BREATH_COUNT = 75_450, 50_300
CHUNK_BREATH_COUNT = 10_000
PARTS = ("small", "reading", "matching", "filling", "comparing")

PANDAS_READ_SCRIPT = "import sys, pandas; pandas.read_csv(sys.argv[1])"
PANDAS_ARROW_READ_SCRIPT = "import sys, pandas; pandas.read_csv(sys.argv[1], engine='pyarrow')"
PANDAS_COPY_SCRIPT = (
    "import sys, pandas; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"
)
# A weak prior, the mean pressure of each lung and step. The input is rewritten without pressures.
WRITE_PRIOR_SCRIPT = """
import sys, numpy, vpp.tables as tables
b = tables.read_breaths(sys.argv[1])
group = b.repeat_per_step(b.resistance * 100 + b.compliance).astype(int) * 100 + b.step
mean = numpy.bincount(group, b.pressure)[group] / numpy.bincount(group)[group]
tables.write_table(sys.argv[2], b, {"pressure": mean})
tables.write_breaths(sys.argv[1], b.without_pressure())
"""
PANDAS_PARQUET_READ_SCRIPT = "import sys, pandas; list(map(pandas.read_parquet, sys.argv[1:]))"
VPP_READ_SCRIPT = "import sys, vpp.tables; vpp.tables.read_breaths(sys.argv[1])"


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU), {self.megabytes:.0f} MB"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(PARTS))
@click.option("--size", default=1.0, show_default=True, help="Fraction of the full data.")
@click.option("--tenfold/--no-tenfold", default=True, help="Also match ten times as many breaths.")
def main(names: tuple[str, ...], size: float, tenfold: bool) -> None:
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        if not names or "small" in names:
            benchmark_small_files(directory)
        if not names or "reading" in names:
            benchmark_reading(directory, round(size * TRAIN_BREATH_COUNT))
        if not names or "matching" in names:
            benchmark_matching(directory, round(size * TEST_BREATH_COUNT), tenfold)
        if not names or "comparing" in names:
            benchmark_comparing(directory / "store", round(size * TRAIN_BREATH_COUNT))
        if not names or "filling" in names:
            benchmark_filling(directory, round(size * TEST_BREATH_COUNT))


def benchmark_small_files(directory: Path) -> None:
    bare_python = measure_python("-c", "pass")
    print_result(
        "vpp --help", measure_vpp("--help", repeat_count=5), "0.3 s", "bare Python", bare_python
    )
    if real_directory := find_real_directory():
        source, sample = "real", real_directory / "train.csv"
    else:
        source, sample = (
            "simulated",
            write_simulated_file(directory / "sample.csv", 450, include_pressure=True),
        )
    baseline = "pandas reads it", measure_python("-c", PANDAS_READ_SCRIPT, sample, repeat_count=3)
    # The fastest of three runs is reported, which excludes compiling the matcher.
    match = measure_vpp("match", sample, "--out", directory / "out.csv", repeat_count=3)
    print_result(f"vpp match, {source} sample", match, "2 s", *baseline)
    print_result(
        f"vpp score, {source} sample",
        measure_vpp("score", sample, sample, repeat_count=3),
        "2 s",
        *baseline,
    )


def benchmark_reading(directory: Path, breath_count: int) -> None:
    train = write_simulated_file(directory / "in.csv", breath_count, include_pressure=True)
    # The two alternate, since the first reads after the write are slower for either.
    scripts = (VPP_READ_SCRIPT, PANDAS_ARROW_READ_SCRIPT)
    rounds = [[measure_python("-c", script, train) for script in scripts] for _ in range(5)]
    usage, baseline = map(min, zip(*rounds, strict=True))
    print_result(
        f"read_breaths, {breath_count:,} simulated breaths",
        usage,
        "at most 1.2 times the time of pandas, in no more memory",
        f"{usage.seconds / baseline.seconds:.2f} times the time and "
        f"{usage.megabytes / baseline.megabytes:.2f} times the memory of pandas with "
        "engine='pyarrow' and no checks",
        baseline,
    )
    with extract_release() as release:
        usage = measure_python("-c", VPP_READ_SCRIPT, train, repeat_count=3, checkout=release)
    print(f"  {release.name}: {usage}", flush=True)


def benchmark_matching(directory: Path, breath_count: int, tenfold: bool) -> None:
    test, output_path = (
        write_simulated_file(directory / "in.csv", breath_count),
        directory / "out.csv",
    )
    usage = measure_vpp("match", test, "--out", output_path)
    target = f"40 s for {TEST_BREATH_COUNT:,}"
    baseline = (
        "pandas reads and writes it",
        measure_python("-c", PANDAS_COPY_SCRIPT, test, output_path),
    )
    print_result(f"vpp match, {breath_count:,} simulated breaths", usage, target, *baseline)
    if tenfold:
        tenfold_usage = measure_vpp(
            "match", write_simulated_file(test, 10 * breath_count), "--out", output_path
        )
        print_result(
            f"vpp match, {10 * breath_count:,} simulated breaths",
            tenfold_usage,
            "at most 11 times the time, in the same memory",
            f"{tenfold_usage.seconds / usage.seconds:.1f} times the time "
            f"({tenfold_usage.cpu_seconds / usage.cpu_seconds:.1f} of CPU) and "
            f"{tenfold_usage.megabytes / usage.megabytes:.2f} times the memory of",
            usage,
        )


def benchmark_filling(directory: Path, breath_count: int) -> None:
    test = write_simulated_file(directory / "in.csv", breath_count, include_pressure=True)
    prior, output_path = directory / "prior.csv", directory / "filled.csv"
    measure_python("-c", WRITE_PRIOR_SCRIPT, test, prior)
    usage = measure_vpp(
        "match", test, "--prior", prior, "--fill", "--out", output_path, repeat_count=2
    )
    print_result(
        f"vpp match --fill, {breath_count:,} simulated breaths",
        usage,
        f"15 s for {TEST_BREATH_COUNT:,}",
        "pandas reads the breaths",
        measure_python("-c", PANDAS_READ_SCRIPT, test),
    )


def benchmark_comparing(store: Path, breath_count: int) -> None:
    with ProcessPoolExecutor(1) as pool:
        run_names = pool.submit(_write_runs, store, breath_count).result()
    files = [store / "runs" / name / "out_of_fold.parquet" for name in run_names]
    print_result(
        f"vpp compare, {breath_count:,} simulated breaths",
        measure_vpp("compare", *run_names, "--store", store),
        f"15 s for {TRAIN_BREATH_COUNT:,}",
        "pandas reads both out-of-fold files",
        measure_python("-c", PANDAS_PARQUET_READ_SCRIPT, *files),
    )


def print_result(
    label: str, usage: ResourceUsage, target: str, baseline_name: str, baseline: ResourceUsage
) -> None:
    print(f"{label}: {usage}\n  target: {target}\n  {baseline_name}: {baseline}", flush=True)


def measure_vpp(
    *arguments: str | Path, repeat_count: int = 1, checkout: Checkout = CURRENT
) -> ResourceUsage:
    return measure_python(
        "-m", "flows.cli", *arguments, repeat_count=repeat_count, checkout=checkout
    )


def measure_python(
    *arguments: str | Path, repeat_count: int = 1, checkout: Checkout = CURRENT
) -> ResourceUsage:
    """Run Python with `arguments` `repeat_count` times, and return the fastest run's usage."""
    command, environment = [*checkout.python_command, *arguments], checkout.get_environment()
    usages = []
    for _ in range(repeat_count):
        start = perf_counter()
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
            _, status, rusage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"Python with arguments {arguments} failed with wait status {status}.")
        megabytes = rusage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        usages.append(
            ResourceUsage(perf_counter() - start, rusage.ru_utime + rusage.ru_stime, megabytes)
        )
    return min(usages)


def write_simulated_file(path: Path, breath_count: int, include_pressure: bool = False) -> Path:
    # Runs in a subprocess, because measured children inherit this process's peak memory.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(_write_breaths, path, breath_count, include_pressure).result()
    return path


def _write_breaths(path: Path, breath_count: int, include_pressure: bool) -> None:
    from vpp.simulator import STEP_COUNT, simulate
    from vpp.tables import get_breath_columns, open_table_writer

    with open_table_writer(path) as write:
        for start in range(0, breath_count, CHUNK_BREATH_COUNT):
            chunk = simulate(min(CHUNK_BREATH_COUNT, breath_count - start), seed=start)
            chunk = replace(
                chunk, breath_id=chunk.breath_id + start, id=chunk.id + start * STEP_COUNT
            )
            write(
                chunk, get_breath_columns(chunk if include_pressure else chunk.without_pressure())
            )


def _write_runs(store_path: Path, breath_count: int) -> list[str]:
    from tasks.storage import locate_store
    from tasks.storage.datasets import store_simulated
    from tests.support.synthetic_runs import save_synthetic_run

    store = locate_store(str(store_path))
    train = store_simulated(store, breath_count, seed=0, labelled=True)
    return [
        save_synthetic_run(store, train, noise, width=width).name
        for noise, width in [(0.2, 32), (0.1, 64)]
    ]


if __name__ == "__main__":
    main()
