"""`vpp prune` removes only files that vpp wrote, and only while no run is in progress."""

import shutil
import subprocess
import sys

import pytest

from tasks.runs.pruning import StoreBusyError, prune_store
from tasks.runs.repository import list_finished_runs
from tasks.storage import locate_store
from tasks.storage.cache import CHECKPOINT, CacheEntry
from tasks.storage.checksums import MARKER_FILE
from tasks.storage.datasets import store_simulated
from tasks.storage.leases import (
    LEASE_DIRECTORY,
    ProcessIdentity,
    acquire_lease,
    acquire_run_lease,
    list_live_leases,
)
from tests.support.commands import invoke_vpp
from tests.support.damage import truncate_file
from tests.support.machine import get_unshare_prefix
from tests.support.released_home import extract_released_home

KEY = "0123456789abcdef" * 2
STALE_LEASE = f"{LEASE_DIRECTORY}/run-0123456789ab.json"
USER_FILES = (
    "active/patients.csv",
    "active/run-ba9876543210.json",
    "cache/models/mine/weights.pt",
    "cache/other/file",
    f"cache/models/{KEY}/finished.json",
    f"cache/models/{KEY}/predictor/predictor.json",
    f"cache/matches/{KEY}/00000.parquet",
    f"cache/trials/{KEY}/checkpoint.safetensors",
    "runs/one/submission.csv",
)
LEASE_HOLDER_SCRIPT = """
import sys
from tasks.storage import locate_store
from tasks.storage.leases import ProcessIdentity, acquire_run_lease
with acquire_run_lease(locate_store(sys.argv[1])):
    print(ProcessIdentity.from_pid().model_dump_json(), flush=True)
    sys.stdin.read()
"""


def run_prune(store, *options):
    return invoke_vpp("prune", "--store", store, "--days", 0, *options).stdout


def list_names(directory):
    return {file.name for file in directory.walk()}


def write_stale_lease(store):
    owner = ProcessIdentity.from_pid().model_copy(update={"started": -100})
    (store / STALE_LEASE).write_text(owner.model_dump_json())


def test_prune_keeps_user_files_and_dry_run_lists_all_removals(store):
    finished = store_simulated(store, 2, seed=0, labelled=True).shards.entry
    damaged = store_simulated(store, 2, seed=1, labelled=True).shards.entry
    truncate_file(damaged.marker)
    truncate_file(damaged.directory / "00000.parquet")
    unfinished = CacheEntry.from_inputs(store, "trials", 1)
    with unfinished.write_file(CHECKPOINT) as path:
        path.write_text("weights")
    (unfinished.directory / ".partial-ab_12xyz" / CHECKPOINT).write_text("interrupted write")
    write_stale_lease(store)
    user_files = {*USER_FILES, f"cache/breaths/{finished.key}/notes.txt"}
    for name in user_files:
        (store / name).write_text('{"mine": true}')
    original_files = list_names(store)

    assert prune_store(store, unused_seconds=3600, dry_run=True)[0].path == STALE_LEASE
    *listed_lines, total_line = run_prune(store, "--dry-run").splitlines()
    expected = [finished.directory, damaged.directory, unfinished.directory, store / STALE_LEASE]
    assert sorted(line.split("  ")[0] for line in listed_lines) == sorted(map(str, expected))
    assert total_line.startswith("Would remove 3 cache entries and 1 stale lease")
    assert list_names(store) == original_files
    assert run_prune(store).splitlines()[:-1] == listed_lines
    assert list_names(store) == user_files


def test_prune_keeps_symbolic_links_and_their_targets(tmp_path):
    store = locate_store(str(tmp_path / "store"))
    entry = store_simulated(store, 2, seed=0, labelled=True).shards.entry.directory.path
    backup = shutil.copytree(entry, tmp_path / "backup")
    (entry / "00000.parquet").unlink()
    links = {
        entry / "00000.parquet": backup / "00000.parquet",
        entry / "predictor": backup,
        entry.parent / KEY: backup,
    }
    for link, target in links.items():
        link.symlink_to(target)
    original_files = set(backup.rglob("*"))
    run_prune(store)
    assert not (entry / MARKER_FILE).exists()
    assert all(link.is_symlink() for link in links)
    assert set(backup.rglob("*")) == original_files


def test_prune_removes_unreferenced_version_1_entries(tmp_path):
    store = locate_store(str(extract_released_home(tmp_path).home / "store"))
    next(store.path.glob(f"cache/trials/*/{MARKER_FILE}")).unlink()  # as in an unfinished entry
    results = list_names(store / "runs")
    run_prune(store)
    remaining = {str(path.relative_to(store.path)) for path in store.path.glob("cache/*/*")}
    runs = list_finished_runs(store)
    assert remaining == {directory for run in runs for directory in run.references.values()}
    assert list_names(store / "runs") == results
    assert all(len(run.prediction) == len(run.breaths) for run in runs)


def test_prune_dry_run_writes_nothing(tmp_path):
    run_prune(tmp_path / "store", "--dry-run")
    assert not any(tmp_path.iterdir())


def test_lease_is_live_while_owner_runs_or_heartbeat_is_recent(store):
    write_stale_lease(store)
    remote_owner = ProcessIdentity.from_pid().model_copy(update={"host": "another machine"})
    (store / LEASE_DIRECTORY / "run-000000000000.json").write_text(remote_owner.model_dump_json())
    with acquire_lease(store, "run") as own_lease:
        assert list_live_leases(store) == {own_lease.name, "run-000000000000.json"}
    assert list_live_leases(store) == {"run-000000000000.json"}


@pytest.mark.parametrize("dry_run", [False, True])
def test_prune_raises_while_run_is_in_progress(store, dry_run):
    with acquire_run_lease(store), pytest.raises(StoreBusyError):
        prune_store(store, unused_seconds=0, dry_run=dry_run)


def test_run_in_another_pid_namespace_is_live(tmp_path):
    from tasks.tracking.tracker import OWNER_TAG, Tracker

    store = locate_store(str(tmp_path))
    command = [
        *get_unshare_prefix("pid", "fork", "mount-proc"),
        sys.executable,
        "-c",
        LEASE_HOLDER_SCRIPT,
        tmp_path,
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        owner = process.stdout.readline().decode()
        with pytest.raises(StoreBusyError):
            prune_store(store, unused_seconds=0)
        [lease_name] = list_live_leases(store)
        tracker = Tracker("contained", store, store / LEASE_DIRECTORY / lease_name)
        tracker.client.set_tag(tracker.run.run_id, OWNER_TAG, owner)
        Tracker("next", store, store / "lease")
        assert tracker.client.get_run(tracker.run.run_id).info.status == "RUNNING"


def test_released_owner_record_identifies_local_process():
    released = ProcessIdentity.from_pid().model_dump_json(include={"host", "pid", "started"})
    assert (
        ProcessIdentity.model_validate_json(released).find_process().pid
        == ProcessIdentity.from_pid().pid
    )
