"""The rule that decides whether a newly registered model replaces the champion."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from tasks.runs.repository import MODEL, OUT_OF_FOLD, FinishedRun
from tasks.tracking.versions import find_version_run, get_provenance
from vpp.data.breaths import Breaths
from vpp.errors import RunError
from vpp.evaluation.bootstrap import bootstrap_mae_difference
from vpp.evaluation.metrics import sum_errors_by_breath
from vpp.evaluation.run_record import RunRecord
from vpp.inference.held_out import read_folds

BREATH_ERRORS_FILE = (
    "breath_errors.parquet"  # an artifact of the MLflow run that registered a version
)


@dataclass(frozen=True)
class ChampionCandidate:
    """A finished run, with its training breaths and their out-of-fold pressures."""

    run: FinishedRun
    breaths: Breaths
    pressure: np.ndarray

    @property
    def record(self) -> RunRecord:
        return self.run.migrated_record

    @cached_property
    def breath_errors(self) -> pa.Table:
        """One row per breath: its sum of absolute errors and its number of scored steps."""
        error_sum, step_count = sum_errors_by_breath(self.breaths, self.pressure)
        breath_id = self.breaths.breath_id
        return pa.table({"breath_id": breath_id, "error_sum": error_sum, "step_count": step_count})


class Decision(NamedTuple):
    is_champion: bool
    reason: str


def select_champion(
    client: MlflowClient,
    candidate: ChampionCandidate,
    champion: ModelVersion | None,
    *,
    is_repeat: bool,
) -> Decision:
    """Return whether `candidate` replaces `champion`, and the reason.

    `is_repeat` is true if the same model was compared with a champion before.
    """
    if champion is None:
        return Decision(True, "there was no champion")
    label, record = f"version {champion.version}", candidate.record
    is_same_data = champion.tags.get("data_hash") == record.data_hash
    if not is_same_data:
        is_champion_simulated = get_provenance(client, champion, candidate.run.store).simulated
        if is_champion_simulated and not record.simulated:
            return Decision(True, f"it replaces {label}, which was trained on simulated breaths")
        if record.simulated and not is_champion_simulated:
            return Decision(False, f"a model of simulated breaths never replaces {label}")
        return Decision(
            False, f"{label} was trained on other breaths, so the MAEs are not comparable"
        )
    if is_repeat:  # the user may have promoted another version since
        return Decision(False, f"it was already registered, so {label} stays")
    if champion.tags.get("method_hash") == record.method_hash:
        return Decision(False, f"it differs from {label} only in the randomness of training")
    return _compare_errors(client, candidate, champion)


def _compare_errors(
    client: MlflowClient, candidate: ChampionCandidate, champion: ModelVersion
) -> Decision:
    label = f"version {champion.version}"
    champion_errors = _download_errors(client, champion)
    if champion_errors is None:
        champion_errors = _recompute_errors(client, champion, candidate)
    errors, step_counts = (
        candidate.breath_errors[column].to_numpy() for column in ("error_sum", "step_count")
    )
    if champion_errors is None or champion_errors.shape != errors.shape:
        return Decision(False, f"the out-of-fold predictions of {label} were not found")
    with (candidate.run.directory / MODEL).open_local_directory() as directory:
        folds = read_folds(directory, candidate.breaths.breath_id)
    result = bootstrap_mae_difference(errors, champion_errors, step_counts, folds=folds)
    verdict = "significantly lower" if result.is_improvement else "not significantly lower"
    return Decision(
        result.is_improvement,
        f"its MAE is {verdict} than that of {label}: {result.difference:+.4f}, "
        f"95% interval {result.low:+.4f} to {result.high:+.4f}",
    )


def _download_errors(client: MlflowClient, version: ModelVersion) -> np.ndarray | None:
    if not version.run_id or "method_hash" not in version.tags:  # release 0.1.0 stored no errors
        return None
    with TemporaryDirectory(prefix="vpp-") as temporary_directory:
        with suppress(MlflowException, OSError, pa.ArrowException):
            path = client.download_artifacts(
                version.run_id, BREATH_ERRORS_FILE, temporary_directory
            )
            return pq.read_table(path)["error_sum"].to_numpy()
        return None


def _recompute_errors(
    client: MlflowClient, version: ModelVersion, candidate: ChampionCandidate
) -> np.ndarray | None:
    """Return the error sum per breath from the out-of-fold file of the run behind `version`."""
    if not (run := find_version_run(client, version, candidate.run.store)):
        return None
    try:
        with (run.directory / OUT_OF_FOLD).open_local_file() as path:
            pressure = pq.read_table(path, columns=["pressure"])["pressure"].to_numpy()
        # The file has the row order of that run's training file, which may be another copy.
        breaths = candidate.breaths
        with suppress(ValueError):
            breaths = run.breaths
        errors, step_counts = sum_errors_by_breath(breaths, pressure[breaths.row])
    except (IndexError, OSError, RunError, pa.ArrowException):
        return None
    is_aligned = np.isclose(errors.sum() / step_counts.sum(), float(version.tags["cv_mae"]))
    return errors if is_aligned else None
