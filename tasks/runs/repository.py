"""Finished runs in the store. A run is finished once its run.json, written last, exists."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from tasks.storage import StoragePath, resolve_storage_path
from tasks.storage.cache import CacheEntry, Shards
from tasks.storage.datasets import Dataset
from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.evaluation.run_record import RunRecord, parse_run_file
from vpp.inference.held_out import read_folds
from vpp.inference.manifest import Manifest
from vpp.inference.prediction import Prediction
from vpp.recipes import Recipe, dump_recipe
from vpp.serialization import FORMAT_VERSION
from vpp.simulator.timing import is_simulated
from vpp.store import LATEST, MODEL, RECORD, RUNS
from vpp.versioning import VersionedModel

BATCHES = "batches"
REFERENCES = "references.json"
SUBMISSION = "submission.csv"
OUT_OF_FOLD = "out_of_fold.parquet"
REPORT = "report.html"
NO_MODEL_REASON = "a blend with external predictions has no servable model"


class ReferencedOutputs(BaseModel):
    """The paths of a run's cache entries, relative to the store."""

    train: str
    out_of_fold: str
    test: str | None = None


class References(VersionedModel):
    """The content of references.json."""

    outputs: ReferencedOutputs


class Registration(NamedTuple):
    """The model version that a run was registered as."""

    uri: str
    is_champion: bool
    reason: str  # why the champion alias moved or stayed

    def format(self) -> str:
        if self.is_champion:
            return f"{self.uri} (the champion: {self.reason})"
        return f"{self.uri} (not the champion: {self.reason}; see `vpp promote`)"


@dataclass(frozen=True)
class FinishedRun:
    """Lazy access to the files and cache entries of the run `name` in `store`."""

    store: StoragePath
    name: str

    @property
    def directory(self) -> StoragePath:
        return self.store / RUNS / self.name

    @cached_property
    def record(self) -> RunRecord:
        return parse_run_file(RunRecord, self._read_file(RECORD), self.directory / RECORD)

    @cached_property
    def migrated_record(self) -> RunRecord:
        """`record`, with the fields that format version 1 lacks computed from the run's data."""
        if self.record.format_version > 1:
            return self.record
        fields = {
            "format_version": FORMAT_VERSION,
            "demo": self.record.simulated,
            "simulated": self.record.simulated or is_simulated(self.train.shards.load(0)),
            "test_hash": self.test.digest if self.test else None,
        }
        return self.record.model_copy(update=fields)

    @cached_property
    def references(self) -> dict[str, str]:
        """The paths, by role, of the cache entries that the run needs and pruning keeps."""
        stored = parse_run_file(
            References, self._read_file(REFERENCES), self.directory / REFERENCES
        )
        return stored.outputs.model_dump(exclude_none=True)

    @property
    def train(self) -> Dataset:
        return Dataset.open(self.record.train, self._open_entry("train"))

    @property
    def test(self) -> Dataset | None:
        return (
            Dataset.open(self.record.test, self._open_entry("test")) if self.record.test else None
        )

    @cached_property
    def breaths(self) -> Breaths:
        """The training breaths."""
        return self.train.shards.load_all()

    @cached_property
    def prediction(self) -> Prediction:
        """The out-of-fold prediction for `breaths`."""
        return self._open_predictions().load_all()

    def load_out_of_fold_pressure(self) -> np.ndarray:
        """Return `prediction.pressure`, without holding the other stages in memory."""
        shards = self._open_predictions()
        return np.concatenate([shards.load(index).pressure for index in range(shards.count)])

    @cached_property
    def uses_matcher(self) -> bool:
        if not self.record.has_model:
            return self.record.evaluation.matched_share > 0
        return read_manifest(self.directory / MODEL).match

    def has_predicted(self, dataset: Dataset) -> bool:
        """Return whether the run's submission is for the breaths in `dataset`."""
        return self.migrated_record.test_hash == dataset.digest

    def require_model(self, action: str) -> StoragePath:
        """Return the run's model directory, or raise an InputError that names `action`."""
        if not self.record.has_model:
            raise InputError(
                f"Run {self.name} cannot {action}: {NO_MODEL_REASON}. Its predictions are in "
                f"{self.directory / SUBMISSION}. For a model, blend only runs that have one."
            )
        return self.directory / MODEL

    @cached_property
    def folds(self) -> np.ndarray:
        """The cross-validation fold of each of `breaths`."""
        breaths = self.breaths
        try:
            file = pq.ParquetFile(pa.BufferReader(self._read_file(OUT_OF_FOLD)))
            if "fold" in file.schema.names:
                return file.read(["fold"])["fold"].to_numpy()[breaths.row[breaths.bounds[:-1]]]
        except (IndexError, pa.ArrowException) as error:
            raise InputError(
                f"{self.directory / OUT_OF_FOLD} is damaged: {error}. Repeat that run's command."
            ) from error
        with (self.directory / MODEL).open_local_directory() as path:  # in format version 1
            return read_folds(path, breaths.breath_id)

    def _open_predictions(self) -> Shards[Prediction]:
        return Shards(self._open_entry("out_of_fold"), Prediction, self.train.shards.count)

    def _read_file(self, name: str) -> bytes:
        file = self.directory / name
        try:
            with file.open_local_file() as path:
                return path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror or error}.") from error

    def _open_entry(self, role: str) -> CacheEntry:
        if role not in self.references:
            raise InputError(
                f"{self.directory / REFERENCES} is damaged: it has no output {role!r}."
            )
        entry = CacheEntry(self.store / self.references[role])
        marker, _, problems = entry.verify()
        if problems or not marker:
            reason = "; ".join(problems) or "it has been deleted"
            raise InputError(
                f"Run {self.name} needs {entry.directory}, but {reason}. "
                "Repeat that run's command to recompute it."
            )
        return entry


def write_references(store: StoragePath, name: str, entries: dict[str, CacheEntry]) -> None:
    """Write references.json for the run `name`. `entries` has `ReferencedOutputs`' keys."""
    relative_paths = {
        role: str(entry.directory).removeprefix(f"{store}/") for role, entry in entries.items()
    }
    references = References(outputs=ReferencedOutputs(**relative_paths))
    (store / RUNS / name / REFERENCES).write_text(references.model_dump_json(exclude_none=True))


def list_finished_runs(store: StoragePath) -> list[FinishedRun]:
    """Return the finished runs in `store`, oldest first."""
    records = [file for file in (store / RUNS).walk() if file.name.partition("/")[2] == RECORD]
    records.sort(key=lambda file: (file.modified, file.name))
    return [FinishedRun(store, file.name.partition("/")[0]) for file in records]


def load_run(name: str, store: StoragePath) -> FinishedRun:
    """Return the run in `store` that `name` identifies: a name, a directory or `latest`."""
    store.check_readable()
    runs = list_finished_runs(store)
    for run in reversed(runs):
        if name.rstrip("/") in (LATEST, run.name, str(run.directory)):
            return run
    raise InputError(f"{store} has no finished run {name!r}. `vpp store` lists them.")


def find_run(directory: str) -> FinishedRun | None:
    """Return the finished run whose directory has this path or s3:// URI, if there is one."""
    store, separator, name = directory.rpartition(f"/{RUNS}/")
    if not separator:
        return None
    run = FinishedRun(resolve_storage_path(store), name)
    run.store.check_readable()
    return run if (run.directory / RECORD).exists() else None


def is_repeat_of_last_run(store: StoragePath, train: Dataset, recipe: Recipe) -> bool:
    """Return whether the latest run in `store` had the same `train` data and `recipe`."""
    with suppress(IndexError, ValueError):  # no run, or a record that this version can't read
        last_record = list_finished_runs(store)[-1].record
        return (last_record.data_hash, last_record.recipe) == (train.digest, dump_recipe(recipe))
    return False


def list_referenced_entries(store: StoragePath) -> set[str]:
    """Return the relative paths of the cache entries that the runs in `store` refer to.

    Raise InputError if a run's references are unreadable, since it may need any entry.
    """
    return {directory for run in list_finished_runs(store) for directory in run.references.values()}


def read_manifest(model_directory: StoragePath) -> Manifest:
    """Return the manifest of the predictor in `model_directory`."""
    # The whole directory: a version 1 profile is derived from the members' files.
    with model_directory.open_local_directory() as path:
        return Manifest.load(path)
