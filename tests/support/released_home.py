"""The home that release 0.1.0 wrote. tests/fixtures/README.md describes its contents."""

import json
import sqlite3
import tarfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vpp.rig import PRESSURE_STEP

ARCHIVE = Path(__file__).parents[1] / "fixtures/release-0.1.0.tar.xz"
ORIGINAL_ROOT = "/srv/release"
RUN_LABELS = ("lstm", "conv_transformer", "autoencoder", "gru", "final_fit", "blend")


@dataclass(frozen=True)
class ReleasedHome:
    root: Path

    @property
    def home(self):
        return self.root / "home"

    @property
    def data(self):
        return self.root / "data"

    @property
    def tracking_uri(self):
        return f"sqlite:///{self.home}/mlflow/mlflow.db"

    def get_summary(self, label):
        """Return what `--json` printed for the run with this label."""
        text = (self.root / f"{label}.json").read_text()
        return json.loads(text.replace(ORIGINAL_ROOT, str(self.root)))

    def get_run_directory(self, label):
        return self.home / "store/runs" / self.get_summary(label)["run"]


def extract_moved_home(root):
    """Extract the archive into `root` unchanged, as if it had been moved there."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(root, filter="data")
    return ReleasedHome(root)


def extract_released_home(root):
    """Extract the archive into `root`, as if the release had written it there."""
    extract_moved_home(root)
    # MLflow's database holds absolute artifact paths.
    path = root / "home/mlflow/mlflow.db"
    with closing(sqlite3.connect(path)) as database:
        script = "\n".join(database.iterdump())
    script = script.replace(f"file://{ORIGINAL_ROOT}", root.as_uri())
    script = script.replace(ORIGINAL_ROOT, str(root))
    path.unlink()
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return ReleasedHome(root)


def assert_same_predictions(actual, expected):
    """Another processor's rounding can move a rare prediction to the adjacent sensor level."""
    np.testing.assert_array_equal(actual["id"], expected["id"])
    difference = np.abs(actual["pressure"].to_numpy() - expected["pressure"].to_numpy())
    assert difference.max() < 1.01 * PRESSURE_STEP
    assert (difference > 1e-9).mean() < 0.005
