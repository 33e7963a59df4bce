import pytest

from tasks.runs.repository import FinishedRun, write_references
from tasks.storage import locate_store
from tasks.storage.checksums import MARKER_FILE
from tasks.storage.datasets import store_simulated
from tests.support.commands import invoke_vpp
from tests.support.damage import DAMAGE_FUNCTIONS, flip_bit
from tests.support.released_home import extract_released_home
from vpp.errors import InputError


@pytest.mark.parametrize("name", ["run.json", "references.json"])
@pytest.mark.parametrize(
    "content", [b'{"format_version": 1, "na', b"\xff", b'{"format_version": 1}']
)
def test_damaged_run_file_is_named_and_other_runs_are_listed(tmp_path, monkeypatch, name, content):
    released = extract_released_home(tmp_path)
    monkeypatch.setenv("VPP_HOME", str(released.home))
    directory = released.get_run_directory("gru")
    (directory / name).write_bytes(content)

    listing = invoke_vpp("store", exit_code=2)
    assert f"{directory / name} is damaged" in listing.stderr
    assert released.get_summary("lstm")["run"] in listing.stdout
    for command in (["register"], ["doctor", "--run"]):
        assert str(directory / name) in invoke_vpp(*command, directory.name, exit_code=2).stderr

    cached_files = set(released.home.glob("store/cache/predictions/*/*"))
    if name == "references.json":
        assert str(directory / name) in invoke_vpp("prune", "--days", 0, exit_code=2).stderr
        assert cached_files and all(path.exists() for path in cached_files)


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
@pytest.mark.parametrize("name", ["00000.parquet", MARKER_FILE])
def test_finished_run_with_damaged_reference_raises_input_error(store, name, damage):
    entry = store_simulated(store, 4, seed=0, labelled=True).shards.entry
    write_references(store, "first", {"train": entry, "out_of_fold": entry})
    damage(entry.directory / name)
    with pytest.raises(InputError, match=f"first needs .*{name}"):
        FinishedRun(store, "first")._open_entry("train")
    store_simulated(store, 4, seed=0, labelled=True)
    assert FinishedRun(store, "first")._open_entry("train") == entry


def test_released_entry_opens_and_reports_unreadable_shard(tmp_path):
    released = extract_released_home(tmp_path)
    store = locate_store(str(released.home / "store"))
    run = FinishedRun(store, released.get_summary("gru")["run"])
    assert len(run.train.shards.load_all()) == run.train.breath_count
    flip_bit(run.train.shards.entry.directory / "00000.parquet", byte_index=-1)
    with pytest.raises(InputError, match=r"00000\.parquet"):
        run.train.shards.load_all()
