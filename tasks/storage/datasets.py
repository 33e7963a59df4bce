"""Input files and simulated breaths, validated and cached in the store as shards."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from tasks.storage import LocalPath, StoragePath, resolve_storage_path
from tasks.storage.cache import CacheEntry, Shards
from tasks.storage.user_files import open_input_file
from vpp.data.breaths import Breaths
from vpp.data.profile import InputProfile
from vpp.errors import InputError
from vpp.features import choose_window
from vpp.matcher.matches import Matches
from vpp.serialization import hash_file
from vpp.simulator import simulate
from vpp.tables import extract_competition_files, read_breaths
from vpp.tables.competition import choose_competition_files

MIN_BREATHS_PER_SHARD = 128
MAX_BREATHS_PER_SHARD = 4096
TARGET_SHARD_COUNT = 8
WRITER_THREAD_COUNT = 4  # encoding, hashing and writing all release the GIL


@dataclass(frozen=True)
class Dataset:
    """A reference to cached breaths. `name` is the input's path, for messages."""

    name: str
    shards: Shards[Breaths]
    breath_count: int
    digest: str  # of the values only, so it is independent of the file's format
    shard_sizes: tuple[int, ...]  # breaths in each shard
    matches: Shards[Matches] | None = None  # None until the matcher has run
    # Hashes of a recipe's `extra_columns` by name, and of its `fold_column`. `digest` omits them,
    # so that runs with different columns of the same breaths can be compared and blended.
    extra_digests: tuple[tuple[str, str], ...] = ()
    fold_digest: str | None = None

    @property
    def key(self) -> tuple[object, ...]:
        """The values that identify this dataset in the keys of dependent cache entries."""
        matches_key = self.matches.entry.key if self.matches else None
        return self.digest, self.shard_sizes, matches_key, self.extra_digests, self.fold_digest

    @property
    def extra_columns(self) -> list[str]:
        return [name for name, _ in self.extra_digests]

    @property
    def columns_digest(self) -> str | None:
        """A hash of the extra columns and the folds, or None if there are neither."""
        if not (self.extra_digests or self.fold_digest):
            return None
        return sha256(repr((self.extra_digests, self.fold_digest)).encode()).hexdigest()[:32]

    @classmethod
    def open(cls, name: str, entry: CacheEntry) -> Self:
        """Return the dataset in the finished cache `entry`, without loading its shards."""
        metadata = entry.read_metadata()
        shards = Shards(entry, Breaths, metadata["shards"])
        # Format version 1 split the breaths evenly, and recorded only the number of shards.
        shard_sizes = metadata.get("shard_sizes") or map(
            len, _split_into_shards(metadata["breaths"], shards.count)
        )
        return cls(
            name,
            shards,
            metadata["breaths"],
            metadata["digest"],
            tuple(shard_sizes),
            extra_digests=tuple(metadata.get("extra_digests", {}).items()),
            fold_digest=metadata.get("fold_digest"),
        )

    def read_scored_breath_count(self) -> int:
        """Return the number of breaths with an inhale. Only a labelled dataset records it."""
        return self.shards.entry.read_metadata()["scored_breaths"]

    def read_profile(self, min_window: int) -> InputProfile:
        """Return a labelled dataset's input profile, with a window of at least `min_window`."""
        profile = InputProfile.model_validate(self.shards.entry.read_metadata()["profile"])
        return profile.model_copy(update={"window": max(min_window, profile.window)})


def store_file(
    store: StoragePath,
    path: Path,
    name: str,
    *,
    labelled: bool,
    extra_columns: Sequence[str] = (),
    fold_column: str | None = None,
) -> Dataset:
    """Return the breaths in the file at `path` as a dataset called `name`, cached in `store`.

    Unless `labelled`, the pressure column is dropped, which prevents data leakage. `extra_columns`
    and `fold_column` are as in `read_breaths`.
    """
    checksum = hash_file(path)

    def read_file() -> Breaths:
        breaths = read_breaths(
            path,
            name=name,
            need_pressure=labelled,
            extra_columns=extra_columns,
            fold_column=fold_column,
        )
        if hash_file(path) != checksum:
            raise InputError(f"{name} changed while it was being read. Run the command again.")
        return breaths if labelled else breaths.without_pressure()

    key_inputs = (checksum, path.suffixes, labelled, extra_columns, fold_column)
    return _ensure_dataset(store, name, key_inputs, read_file)


def merge_extra_columns(store: StoragePath, datasets: Sequence[Dataset]) -> Dataset:
    """Return the first of `datasets`, which hold the same breaths, with all their extra columns."""
    first = datasets[0]
    digests: dict[str, str] = {}
    for dataset in datasets:
        for column, digest in dataset.extra_digests:
            if digests.setdefault(column, digest) != digest:
                raise InputError(
                    f"The runs of a blend must agree on the values of extra column {column}; "
                    f"{dataset.name} has other values in one of them. Give a changed column a "
                    "new name."
                )
    if len(digests) == len(first.extra_digests):
        return first

    def load_breaths() -> Breaths:
        parts = [dataset.shards.load_all() for dataset in datasets]
        return replace(parts[0], extra={k: v for part in parts for k, v in part.extra.items()})

    return _ensure_dataset(store, first.name, (first.shards.entry.key, digests), load_breaths)


def store_simulated(store: StoragePath, breath_count: int, seed: int, *, labelled: bool) -> Dataset:
    """Return `breath_count` breaths simulated from `seed`, with pressures if `labelled`."""

    def simulate_breaths() -> Breaths:
        simulated = simulate(breath_count, seed)
        return simulated if labelled else simulated.without_pressure()

    return _ensure_dataset(
        store, "simulated breaths", ("simulated", breath_count, seed, labelled), simulate_breaths
    )


def store_subset(store: StoragePath, dataset: Dataset, breath_mask: np.ndarray) -> Dataset:
    """Return the breaths of `dataset` that the (breaths,) `breath_mask` selects."""
    key_inputs = (dataset.shards.entry.key, sha256(breath_mask.tobytes()).hexdigest())
    return _ensure_dataset(
        store, dataset.name, key_inputs, lambda: dataset.shards.load_all().take(breath_mask)
    )


@contextmanager
def open_competition_files(data: str) -> Iterator[tuple[Path, Path | None]]:
    """Yield local paths of the training and test files in `data`, a directory or zip file."""
    source = resolve_storage_path(data)
    source.check_readable()
    with ExitStack() as stack:
        temporary_directory = Path(stack.enter_context(TemporaryDirectory(prefix="vpp-")))
        if isinstance(source, LocalPath) and source.path.is_dir():
            local_path = source.path
        elif isinstance(source, LocalPath) or source.exists():
            local_path = stack.enter_context(open_input_file(data))
        else:
            local_path = _download_competition_files(source, temporary_directory / source.name)
        yield extract_competition_files(local_path, temporary_directory)


def _download_competition_files(source: StoragePath, directory: Path) -> Path:
    names = [file.name for file in source.walk() if "/" not in file.name]
    for name in filter(None, choose_competition_files(names, str(source))):
        (source / name).copy_to(resolve_storage_path(directory / name))
    return directory


def _ensure_dataset(
    store: StoragePath, name: str, key_inputs: object, load_breaths: Callable[[], Breaths]
) -> Dataset:
    entry = CacheEntry.from_inputs(
        store,
        "breaths",
        key_inputs,
        MIN_BREATHS_PER_SHARD,
        MAX_BREATHS_PER_SHARD,
        TARGET_SHARD_COUNT,
    )
    if not entry.try_reuse():
        breaths = load_breaths()
        shards = Shards(entry, Breaths, _compute_shard_count(len(breaths)))
        shard_indices = _split_into_shards(len(breaths), shards.count)

        def save_shard(index: int) -> None:
            shards.save(index, breaths.take(shard_indices[index]))

        with ThreadPoolExecutor(WRITER_THREAD_COUNT) as pool:
            digest = pool.submit(_hash_breaths, breaths)
            metadata = pool.submit(_compute_training_metadata, breaths)
            list(pool.map(save_shard, range(shards.count)))
        entry.mark_finished(
            shards=shards.count,
            shard_sizes=[len(breath_indices) for breath_indices in shard_indices],
            breaths=len(breaths),
            digest=digest.result(),
            extra_digests={name: _hash_arrays(column) for name, column in breaths.extra.items()},
            fold_digest=None if breaths.fold is None else _hash_arrays(breaths.fold),
            **metadata.result(),
        )
    return Dataset.open(name, entry)


def _compute_training_metadata(breaths: Breaths) -> dict[str, Any]:
    """Return what planning a run needs, so that the driver doesn't load the shards for it."""
    if breaths.pressure is None:
        return {}
    scored_count = int(np.logical_or.reduceat(breaths.scored, breaths.bounds[:-1]).sum())
    if not scored_count:
        return {"scored_breaths": 0}
    profile = InputProfile.fit(breaths, choose_window(breaths, min_window=0))
    return {"scored_breaths": scored_count, "profile": profile.model_dump(mode="json")}


def _split_into_shards(breath_count: int, shard_count: int) -> list[np.ndarray]:
    return np.array_split(np.arange(breath_count), shard_count)


def _compute_shard_count(breath_count: int) -> int:
    shard_count = max(TARGET_SHARD_COUNT, math.ceil(breath_count / MAX_BREATHS_PER_SHARD))
    return min(shard_count, math.ceil(breath_count / MIN_BREATHS_PER_SHARD))


def _hash_breaths(breaths: Breaths) -> str:
    columns = (breaths.length, breaths.breath_id, breaths.resistance, breaths.compliance)
    return _hash_arrays(*columns, breaths.time_step, breaths.u_in, breaths.u_out, breaths.pressure)


def _hash_arrays(*columns: np.ndarray | None) -> str:
    digest = sha256()
    for column in columns:
        if column is not None:
            digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()[:32]
