"""Coverage and width of the 90% prediction intervals, on breaths that no stage has seen.

python -m benchmarks.intervals [--simulated 1000] [--recipe quick]

The labelled breaths are split into thirds. For each, the recipe is trained and calibrated on the
other two. Real breaths come from the directory VPP_REAL_DATA.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.environment import require_real_directory
from benchmarks.pipeline import LABELLED_FILE_NAMES
from vpp.data.breaths import Breaths
from vpp.data.precision import FLOAT32, Rounding, create_decimal_precision, round_breaths
from vpp.evaluation.bootstrap import bootstrap_mae_difference
from vpp.evaluation.interval_coverage import cross_validate_intervals
from vpp.inference.prediction import Prediction
from vpp.recipes import load_recipe
from vpp.simulator import simulate
from vpp.tables import read_breaths
from vpp.train_api import train_predictor

SPLIT_COUNT = 3


def perturb_u_in(breaths: Breaths) -> Breaths:
    """Return `breaths` at full precision, with noise in `u_in` that prevents every match."""
    noise = np.random.default_rng(0).uniform(0, 1e-4, len(breaths.u_in)) * (breaths.u_in < 100)
    return replace(breaths, u_in=breaths.u_in * (1 - noise))


PRECISIONS = {
    "as recorded": {},
    "10 decimals": create_decimal_precision(10),
    "float32": FLOAT32,
    "float32, as text": dict.fromkeys(FLOAT32, Rounding("float32", is_printed=True)),
    "6 decimals": create_decimal_precision(6),
    "3 decimals": create_decimal_precision(3),
}
TRANSFORMATIONS = {
    **{name: partial(round_breaths, precision=item) for name, item in PRECISIONS.items()},
    "noise in u_in": perturb_u_in,
}


def load_real_breaths() -> tuple[Breaths, Breaths]:
    directory = require_real_directory("pass --simulated 1000")
    parts = [read_breaths(directory / name, need_pressure=True) for name in LABELLED_FILE_NAMES]
    return Breaths.concatenate(parts), read_breaths(directory / "test.csv")


def sum_by_breath(breaths: Breaths, prediction: Prediction) -> np.ndarray:
    """Return (3, breaths): the unmatched steps, those covered, and the sum of their widths."""
    has_interval = ~prediction.matched & np.isfinite(prediction.lower)
    is_covered = (prediction.lower <= breaths.truth) & (breaths.truth <= prediction.upper)
    columns = [has_interval, is_covered, prediction.upper - prediction.lower]
    return np.add.reduceat(np.where(has_interval, columns, 0), breaths.bounds[:-1], axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulated", type=int, metavar="BREATHS", help="use simulated breaths")
    parser.add_argument("--recipe", default="quick")
    options = parser.parse_args()

    torch.set_num_threads(1)
    if options.simulated:
        labelled, test = simulate(options.simulated, 0), simulate(options.simulated, 1)
    else:
        labelled, test = load_real_breaths()
    print(f"{len(labelled):,} {'simulated' if options.simulated else 'real'} breaths")
    sums = defaultdict(list)
    for split in range(SPLIT_COUNT):
        is_held_out = np.arange(len(labelled)) % SPLIT_COUNT == split
        train, held_out = labelled.take(~is_held_out), labelled.take(is_held_out)
        predictor = train_predictor(load_recipe(options.recipe), train, test.without_pressure())
        predictor = predictor.calibrate(train)
        print(
            "cross-fitted:", cross_validate_intervals(train, predictor.predict_out_of_fold(train))
        )
        for name, transform in TRANSFORMATIONS.items():
            prediction = predictor.predict(transform(held_out), details=True)
            sums[name].append(sum_by_breath(held_out, prediction))

    print(f"{'Input':18}{'Steps':>7}{'Coverage':>10}{'95% interval':>16}{'Mean width':>12}")
    for name, parts in sums.items():
        step_counts, covered_counts, width_sums = np.concatenate(parts, axis=1)
        coverage, low, high = bootstrap_mae_difference(
            covered_counts, np.zeros_like(covered_counts), step_counts
        )
        print(
            f"{name:18}{step_counts.sum():7,.0f}{coverage:10.1%}{low:10.1%}–{high:.1%}"
            f"{width_sums.sum() / step_counts.sum():12.2f}"
        )


if __name__ == "__main__":
    main()
