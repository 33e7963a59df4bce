"""The `autoencoder` features with robust scaling, compared with pandas groupby with RobustScaler.

python -m benchmarks.features [--breaths 75450]
"""

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import pandas as pd
import torch
from sklearn.preprocessing import RobustScaler

from benchmarks import pandas_features
from vpp.data.breaths import Breaths
from vpp.data.ragged import get_strided_slice
from vpp.features import build_examples
from vpp.models.batch import Batch
from vpp.models.scaler import Scaler
from vpp.simulator import simulate
from vpp.training.trainer import MAX_SCALER_BREATH_COUNT


def build_with_vpp(breaths: Breaths, window: int) -> None:
    """Build the features as a trial does: fit the scaler to a sample, and apply it per batch."""
    examples = build_examples(breaths, None, "autoencoder", window)
    data, indices = Batch.from_examples(examples), torch.arange(len(examples))
    scaler = Scaler(len(examples.names))
    sample = data.take(indices[get_strided_slice(len(indices), MAX_SCALER_BREATH_COUNT)])
    scaler.fit(sample.features.flatten(0, 1), "robust")
    for batch_indices in indices.split(256):
        scaler(data.take(batch_indices).features)


def build_with_pandas(breaths: Breaths) -> None:
    frame = pandas_features.to_frame(breaths)
    RobustScaler().fit_transform(
        pd.DataFrame(pandas_features.compute_autoencoder_features(frame), dtype=float)
    )


def measure_usage(
    build_features: Callable[[Breaths], None], breath_count: int
) -> tuple[float, float]:
    """Return the CPU seconds of `build_features`, and the process's peak memory in GB."""
    torch.set_num_threads(1)
    breaths = simulate(breath_count)
    start = time.process_time()
    build_features(breaths)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--breaths", type=int, default=75_450)
    breath_count = parser.parse_args().breaths
    cases = {
        "pandas, 80 steps": build_with_pandas,
        "vpp, 80 steps": partial(build_with_vpp, window=80),
        "vpp, 32 steps (the default)": partial(build_with_vpp, window=32),
    }
    print(f"{breath_count:,} simulated breaths. Target: 10 times pandas' speed, in under 3 GB.")
    baseline = None
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, build_features in cases.items():
            seconds, gigabytes = pool.submit(measure_usage, build_features, breath_count).result()
            baseline = baseline or seconds
            print(f"{name:30}{seconds:6.1f} s {gigabytes:6.1f} GB {baseline / seconds:6.1f} times")


if __name__ == "__main__":
    main()
