"""The matcher's coverage, error count and speed, compared with the winners' search in NumPy.

python -m benchmarks.matcher [--simulated 50000]

The rows on real breaths need VPP_REAL_DATA.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import winners_search
from benchmarks.environment import find_real_directory
from benchmarks.rig_variants import simulate_variant
from vpp import rig
from vpp.data.breaths import Breaths
from vpp.matcher import match_blind, match_guided, match_like_winners
from vpp.simulator import simulate
from vpp.tables import read_breaths

Search = Callable[[Breaths], np.ndarray]  # returns a pressure or NaN for each row

FIRST_CALL_SCRIPT = """
import time
from vpp.simulator import simulate
breaths, start = simulate(1), time.process_time()
from vpp.matcher import match_blind
match_blind(breaths)
print(time.process_time() - start)
"""


def to_float32(breaths: Breaths) -> Breaths:
    """Return `breaths` with `time_step` and `u_in` rounded to float32."""
    return transform_inputs(breaths, lambda column: column.astype(np.float32).astype(np.float64))


def round_to_decimals(breaths: Breaths, decimals: int) -> Breaths:
    return transform_inputs(breaths, lambda column: column.round(decimals))


def transform_inputs(breaths: Breaths, transform: Callable[[np.ndarray], np.ndarray]) -> Breaths:
    """Return `breaths` with `transform` applied to `time_step` and `u_in`."""
    return replace(breaths, time_step=transform(breaths.time_step), u_in=transform(breaths.u_in))


def make_noisy_prior(breaths: Breaths, scale: float) -> np.ndarray:
    """Return the true pressures plus Laplace noise of `scale`, (rows,)."""
    return breaths.truth + np.random.default_rng(0).laplace(0, scale, len(breaths.u_in))


def count_incorrect_matches(breaths: Breaths, pressure: np.ndarray) -> int:
    """Return the number of values of `pressure`, (rows,), on a different level than the truth."""
    return int((np.abs(pressure - breaths.truth) > rig.PRESSURE_STEP / 2).sum())


def search_blind(breaths: Breaths) -> np.ndarray:
    return match_blind(breaths).pressure


def search_like_winners(breaths: Breaths) -> np.ndarray:
    return match_like_winners(breaths).pressure


def make_guided_search(breaths: Breaths, scale: float = 0.14) -> Search:
    guide = make_noisy_prior(breaths, scale)
    return lambda inputs: match_guided(inputs, match_blind(inputs), guide).pressure


def report_search(name: str, breaths: Breaths, search: Search = search_blind) -> None:
    """Print the coverage, incorrect match count and CPU time of `search` on `breaths`."""
    start = time.process_time()
    pressure = search(breaths.without_pressure())
    milliseconds = 1000 * (time.process_time() - start) / len(breaths)
    match_count = int((~np.isnan(pressure)).sum())
    incorrect_count = "" if breaths.pressure is None else count_incorrect_matches(breaths, pressure)
    coverage = match_count / breaths.scored.sum()
    print(f"{name:50}{coverage:8.1%}{match_count:11,}{incorrect_count:>7}{milliseconds:13.3f}")


def report_real(data_directory: Path) -> None:
    train = read_breaths(data_directory / "train.csv")
    report_search("train.csv, the winners' search in NumPy", train, winners_search.match_breaths)
    report_search("train.csv, only the winners' three methods", train, search_like_winners)
    report_search("train.csv, blind", train)
    report_search(
        "train.csv, guided (truth + Laplace noise of 0.14)", train, make_guided_search(train)
    )
    for name in ("test.csv", "as-saved/first_30_steps_from_r.csv", "as-saved/from_excel.csv"):
        report_search(name, read_breaths(data_directory / name))
    report_search("train.csv as float32", to_float32(train))
    report_search("train.csv to 6 decimals", round_to_decimals(train, 6))
    report_search("train.csv to 3 decimals", round_to_decimals(train, 3))


def report_simulated(breath_count: int) -> None:
    sample = simulate(200)
    report_search(
        "200 simulated, the winners' search in NumPy", sample, winners_search.match_breaths
    )
    report_search("200 simulated, blind", sample)
    mixed = simulate(breath_count, non_pi_fraction=0.1, off_list_fraction=0.15)
    report_search(f"{breath_count:,} simulated, 10% other, 15% off the list", mixed)
    report_search("  guided (truth + Laplace noise of 0.14)", mixed, make_guided_search(mixed))
    report_search(
        "  badly guided (truth + Laplace noise of 5)", mixed, make_guided_search(mixed, 5)
    )
    report_search("  a tenth of them as float32", to_float32(mixed.take(slice(breath_count // 10))))
    variant_count = breath_count // 5
    kd = np.resize([0.01, 0.1, 0.5, 1, 2, 5], variant_count)
    report_search(
        f"{variant_count:,} simulated, kd of 0.01 to 5", simulate_variant(variant_count, kd=kd)
    )
    regular = simulate_variant(variant_count, time_step=0.033 * np.arange(80))
    report_search(f"{variant_count:,} simulated on a regular time grid", regular)


def measure_slowest_breath(breaths: Breaths) -> float:
    """Return the maximum CPU seconds that `match_blind` takes for one of `breaths`."""
    max_seconds = 0.0
    for index in range(len(breaths)):
        breath, start = breaths.take(slice(index, index + 1)), time.process_time()
        match_blind(breath)
        max_seconds = max(max_seconds, time.process_time() - start)
    return max_seconds


def measure_first_call(cache_directory: str) -> float:
    """Return the CPU seconds of the import and first call in a new process."""
    environment = {**os.environ, "NUMBA_CACHE_DIR": cache_directory}
    return float(
        subprocess.check_output([sys.executable, "-c", FIRST_CALL_SCRIPT], env=environment)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulated", type=int, default=50_000)
    breath_count = parser.parse_args().simulated
    match_blind(simulate(1))

    print(f"{'CPU time on one core':50}{'Matched':>8}{'Steps':>11}{'Wrong':>7}{'ms a breath':>13}")
    if data_directory := find_real_directory():
        report_real(data_directory)
    report_simulated(breath_count)

    hard_breaths = simulate(2000, non_pi_fraction=0.2, off_list_fraction=0.3)
    seconds = measure_slowest_breath(hard_breaths)
    print(f"Slowest of {len(hard_breaths):,} simulated breaths: {seconds:.3f} s")
    seconds = measure_slowest_breath(to_float32(hard_breaths.take(slice(300))))
    print(f"Slowest of 300 as float32: {seconds:.3f} s")
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_seconds, cached_seconds = (
            measure_first_call(cache_directory),
            measure_first_call(cache_directory),
        )
    print(f"Import and first call: {cold_seconds:.1f} s to compile, {cached_seconds:.2f} s cached")


if __name__ == "__main__":
    main()
