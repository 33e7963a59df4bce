"""Faults of runs that start their own servers."""

import shutil
import signal
from pathlib import Path

import pytest

from tests.support.commands import (
    TINY_RUN,
    VPP,
    filter_trial_workers,
    find_home_processes,
    wait_until,
)
from tests.support.machine import get_unshare_prefix
from tests.support.released_home import extract_released_home


def test_concurrent_runs_in_new_home_register_one_model(shell, small_data):
    command = [*VPP, "run", "--data", small_data, *TINY_RUN, "--json"]
    with shell.run_in_background(*command) as run, shell.run_in_background(*command) as other_run:
        first, second = run.wait_for_exit().json, other_run.wait_for_exit().json
    assert first["submission"] != second["submission"]
    assert Path(first["submission"]).read_bytes() == Path(second["submission"]).read_bytes()
    assert first["model"] == second["model"] == "models:/vpp/1"


@pytest.mark.parametrize(
    ("signal_number", "exit_code"),
    [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 1)],
    ids=["SIGKILL", "SIGINT"],
)
def test_signal_to_driver_stops_embedded_servers(signal_number, exit_code, shell, small_data):
    arguments = ["--train", small_data / "train.csv", *TINY_RUN, "--epochs", 100_000, "--no-match"]
    with shell.run_in_background(*VPP, "run", *arguments) as run:
        run.wait_until(lambda: filter_trial_workers(find_home_processes(shell.home)), "a trial")
        assert "run is in progress" in shell.invoke_vpp("prune", "--days", 0).stdout
        run.process.send_signal(signal_number)
        assert "Traceback" not in run.wait_for_exit(exit_code).stderr
    wait_until(lambda: not find_home_processes(shell.home), "the servers to stop", 30)
    assert list(shell.home.glob("store/runs/*")) == []


def test_full_disk_fails_run_and_keeps_earlier_results(shell, tmp_path):
    released, mount_point = extract_released_home(tmp_path / "release"), tmp_path / "small disk"
    mount_point.mkdir()
    script = 'mount -t tmpfs -o size=20m disk "$0" && echo mounted && exec sleep 900'
    unshare = get_unshare_prefix("mount")
    with shell.run_in_background(*unshare, "sh", "-c", script, mount_point) as namespace:
        namespace.wait_until(lambda: namespace.output.stdout, "the mount")
        disk = Path(f"/proc/{namespace.process.pid}/root{mount_point}")
        shutil.copytree(released.home / "store", disk, dirs_exist_ok=True)

        def read_results():
            return {path: path.read_bytes() for path in disk.glob("runs/**/*.*")}

        earlier_results = read_results()
        with pytest.raises(OSError, match="No space"):
            (disk / "padding").write_bytes(bytes(20 << 20))
        with (disk / "padding").open("r+b") as padding:
            padding.truncate(padding.seek(-250_000, 2))  # enough for the inputs, not the features

        nsenter = ["nsenter", "--target", namespace.process.pid, "--user", "--mount"]
        arguments = ["run", "--data", released.data, *TINY_RUN, "--store", mount_point]
        run = shell.run_command(*nsenter, "--preserve-credentials", *VPP, *arguments, exit_code=1)
        assert "read: done" in run.stderr
        assert "No space left" in run.stderr and "Traceback" not in run.stderr
        assert read_results() == earlier_results != {}
        assert not list(disk.rglob(".partial*"))
