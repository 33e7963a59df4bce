"""The cache verifies each entry that it reuses, and recomputes damaged files."""

import numpy as np
import pytest

from tasks.stages.match import get_match_shards
from tasks.storage import checksums, datasets
from tasks.storage.cache import CacheEntry, Shards
from tasks.storage.checksums import MARKER_FILE
from tasks.storage.datasets import store_simulated
from tests.support.damage import DAMAGE_FUNCTIONS
from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.simulator import simulate

BREATH_COUNT = 130  # two shards


def store_breaths(store, breath_count=BREATH_COUNT):
    return store_simulated(store, breath_count, seed=0, labelled=True)


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
@pytest.mark.parametrize("name", ["00001.parquet", MARKER_FILE])
def test_damaged_entry_is_recomputed_and_logged(store, caplog, name, damage):
    entry = store_breaths(store).shards.entry
    damage(entry.directory / name)
    breaths = store_breaths(store).shards.load_all()
    assert name in caplog.text
    np.testing.assert_array_equal(breaths.u_in, simulate(BREATH_COUNT, 0).u_in)
    assert entry.try_reuse()


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
@pytest.mark.parametrize("is_finished", [False, True])
def test_only_damaged_and_unwritten_shards_are_missing(store, caplog, is_finished, damage):
    shards = Shards(CacheEntry.from_inputs(store, "matches", "digest"), Breaths, 3)
    for index in range(3 if is_finished else 2):
        shards.save(index, simulate(2, index))
    if is_finished:
        shards.entry.mark_finished()
    damage(shards.entry.directory / "00001.parquet")
    assert not shards.entry.try_reuse()
    assert "00001.parquet" in caplog.text
    assert shards.list_missing() == ([1] if is_finished else [1, 2])


def test_shard_replaced_by_another_valid_shard_is_detected(store):
    entry = store_breaths(store).shards.entry
    (entry.directory / "00000.parquet").copy_to(entry.directory / "00001.parquet")
    assert not entry.try_reuse()


def test_file_rewritten_by_concurrent_run_stays_valid(store):
    entry = CacheEntry.from_inputs(store, "trials", 1)
    with entry.write_file("member.safetensors") as path:
        path.write_text("first run")
    entry.mark_finished()
    with entry.write_file("member.safetensors") as path:
        path.write_text("second run")
    assert entry.try_reuse()


def test_unchanged_files_are_hashed_at_most_once(store, monkeypatch):
    entry = store_breaths(store).shards.entry
    hashed_names, hash_file = [], checksums.hash_file
    monkeypatch.setattr(
        checksums, "hash_file", lambda p: hashed_names.append(p.name) or hash_file(p)
    )
    assert entry.try_reuse()
    assert entry.try_reuse()
    is_s3 = str(store).startswith("s3://")  # where the listing's ETags make downloads unnecessary
    assert sorted(hashed_names) == ([] if is_s3 else ["00000.parquet", "00001.parquet"])


def test_match_key_covers_sharding(store, monkeypatch):
    before = store_breaths(store)
    monkeypatch.setattr(datasets, "MIN_BREATHS_PER_SHARD", 50)
    after = store_breaths(store)
    assert (before.shards.count, after.shards.count) == (2, 3)
    assert before.digest == after.digest
    assert before.key != after.key
    assert get_match_shards(store, before).entry != get_match_shards(store, after).entry


def test_try_reuse_requires_finished_entry_with_same_inputs(store):
    entry = CacheEntry.from_inputs(store, "matches", "digest")
    (entry.directory / "part").write_text("x")
    assert not entry.try_reuse()
    entry.mark_finished(rows=3)
    assert CacheEntry.from_inputs(store, "matches", "digest").try_reuse()
    assert entry.read_metadata()["rows"] == 3
    assert not CacheEntry.from_inputs(store, "matches", "another digest").try_reuse()


def test_try_reuse_rejects_newer_format_version(store):
    entry = CacheEntry.from_inputs(store, "matches", "digest")
    entry.marker.write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade vpp"):
        entry.try_reuse()
