"""Other local users can't read what vpp creates in a store."""

import os
from stat import S_IMODE

import pytest

from tasks.storage import locate_store
from tasks.storage.datasets import store_simulated
from tasks.storage.leases import acquire_run_lease


@pytest.fixture(params=[0o000, 0o077], ids=oct, autouse=True)
def umask(request):
    previous_umask = os.umask(request.param)
    yield
    os.umask(previous_umask)


def get_mode(path):
    return S_IMODE(path.stat().st_mode)


def write_and_get_modes(directory):
    store = locate_store(str(directory))
    store.check_writable()
    with acquire_run_lease(store):
        store_simulated(store, 2, seed=0, labelled=True)
        return {get_mode(path) for path in directory.rglob("*")}


@pytest.mark.parametrize("parent_mode", [0o755, 0o2775], ids=oct)
def test_new_store_is_private(tmp_path, parent_mode):
    tmp_path.chmod(parent_mode)
    assert write_and_get_modes(tmp_path / "store") == {0o700, 0o600}
    assert get_mode(tmp_path / "store") == 0o700


@pytest.mark.parametrize(
    ("store_mode", "expected_modes"), [(0o775, {0o700, 0o600}), (0o2770, {0o2770, 0o660})]
)
def test_existing_store_keeps_mode_and_setgid_enables_group_access(
    tmp_path, store_mode, expected_modes
):
    tmp_path.chmod(store_mode)
    assert write_and_get_modes(tmp_path) == expected_modes
    assert get_mode(tmp_path) == store_mode


def test_default_store_of_released_home_becomes_private(tmp_path, monkeypatch):
    monkeypatch.setenv("VPP_HOME", str(tmp_path))
    (tmp_path / "store").mkdir()
    (tmp_path / "store").chmod(0o755)
    assert get_mode(locate_store().path) == 0o700
