"""Outages and incompatibilities of S3, injected by a proxy in front of MinIO."""

import pickle
import random

import pytest

from tasks.retry import get_outage_seconds
from tasks.storage import resolve_storage_path
from tasks.storage.leases import acquire_lease
from tasks.workers.nodes import check_file_visible
from tests.support.proxy import run_proxy
from vpp.errors import RunError

MEGABYTE = 1 << 20


@pytest.fixture
def proxy(minio, bucket, monkeypatch):
    with run_proxy(minio.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.mark.parametrize("action", ["write", "read"])
def test_multipart_transfer_restarts_after_outage(proxy, bucket, caplog, action):
    content = random.Random(0).randbytes(MEGABYTE) * 100
    file = resolve_storage_path(f"{bucket}/checkpoint")
    outage_offset = (20 if action == "write" else 120) * MEGABYTE
    proxy.start_outage(lambda: "VPP_RETRY_SECONDS" in caplog.text, after_byte_count=outage_offset)
    with file.write_atomically() as path:
        path.write_bytes(content)
    with file.open_local_file() as path:
        is_identical = path.read_bytes() == content
    file.delete()
    assert is_identical
    assert caplog.text.count(f"cannot {action} {file}") == 1


def test_trial_start_waits_for_store(proxy, bucket, caplog):
    file = resolve_storage_path(f"{bucket}/marker")
    file.write_text("")
    proxy.start_outage(until=lambda: "VPP_RETRY_SECONDS" in caplog.text)
    previous_outage_seconds = get_outage_seconds()
    check_file_visible(file)
    assert get_outage_seconds() > previous_outage_seconds
    assert "Retrying for up to 600 s (VPP_RETRY_SECONDS)" in caplog.text


def test_worker_stops_retrying_at_driver_deadline(proxy, bucket, monkeypatch):
    monkeypatch.setenv("VPP_RETRY_SECONDS", "0.5")
    serialized_file = pickle.dumps(resolve_storage_path(f"{bucket}/file"))
    monkeypatch.delenv("VPP_RETRY_SECONDS")
    proxy.start_outage()
    with pytest.raises(RunError, match=r"Cannot write .* VPP_RETRY_SECONDS=0\.5"):
        pickle.loads(serialized_file).write_text("")


def test_lease_release_does_not_wait_for_deadline(proxy, bucket, minio, monkeypatch):
    monkeypatch.setattr("tasks.retry.CLEANUP_TIMEOUT_SECONDS", 0)
    with acquire_lease(resolve_storage_path(bucket), "run") as lease:
        proxy.start_outage()
    assert minio.list_keys(bucket) == [lease.key]


def test_permanent_error_is_not_retried(bucket, caplog):
    with pytest.raises(RunError, match="NoSuchBucket"):
        resolve_storage_path(f"{bucket}-absent/file").write_text("")
    assert "VPP_RETRY_SECONDS" not in caplog.text


@pytest.mark.parametrize("byte_count", [1, 9 * MEGABYTE])
def test_store_without_checksum_support_is_usable(proxy, bucket, byte_count):
    proxy.rejected_text = b"x-amz-checksum-"
    store = resolve_storage_path(bucket)
    store.check_writable()
    (store / "file").write_text("x" * byte_count)
    assert len((store / "file").read_text()) == byte_count


def test_walk_omits_directory_markers(minio, bucket):
    model = resolve_storage_path(f"{bucket}/model")
    for key in ("model/", "model/members/", "model/empty/", "model/members/weights"):
        minio.client.put_object(Bucket=model.bucket, Key=key, Body=b"")
    assert [file.name for file in model.walk()] == ["members/weights"]
    with model.open_local_directory() as directory:
        assert (directory / "members/weights").is_file()


def test_walk_lists_every_page(bucket, monkeypatch):
    monkeypatch.setattr("tasks.storage.s3.PAGE_KEY_COUNT", 2)
    store = resolve_storage_path(bucket)
    for name in "abcde":
        (store / name).write_text("")
    assert [file.name for file in store.walk()] == list("abcde")
