"""Which credentials a path uses on a worker, with temporary keys from MinIO's own STS."""

import json
import pickle
import socket

import boto3
import pytest
from click.testing import CliRunner

from flows.cli.storage import show_store
from tasks.storage import resolve_storage_path
from tasks.workers.nodes import check_file_visible, check_store_access
from vpp.errors import InputError, RunError

KEY_VARIABLES = {
    "AWS_ACCESS_KEY_ID": "AccessKeyId",
    "AWS_SECRET_ACCESS_KEY": "SecretAccessKey",
    "AWS_SESSION_TOKEN": "SessionToken",
}


@pytest.fixture(autouse=True)
def disabled_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def create_temporary_keys(minio, bucket):
    """Return a function that returns temporary keys, valid only under one prefix of `bucket`."""
    sts_client = boto3.Session().client("sts", endpoint_url=minio.variables["AWS_ENDPOINT_URL"])
    arn = bucket.replace("s3://", "arn:aws:s3:::")

    def assume_role(prefix):
        object_actions = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
        condition = {"StringLike": {"s3:prefix": [f"{prefix}/*"]}}
        statements = [
            {"Action": object_actions, "Resource": [f"{arn}/{prefix}/*"]},
            {"Action": ["s3:ListBucket"], "Resource": [arn], "Condition": condition},
        ]
        policy = {
            "Version": "2012-10-17",
            "Statement": [statement | {"Effect": "Allow"} for statement in statements],
        }
        keys = sts_client.assume_role(
            RoleArn="arn:aws:iam::0:role/test", RoleSessionName="test", Policy=json.dumps(policy)
        )["Credentials"]
        return {field: keys[field] for field in KEY_VARIABLES.values()}

    return assume_role


@pytest.fixture
def export_keys(monkeypatch):
    def set_variables(keys):
        for variable, field in KEY_VARIABLES.items():
            monkeypatch.setenv(variable, keys[field])

    return set_variables


@pytest.fixture
def send_to_worker(monkeypatch, tmp_path):
    """Return a function that copies a path to an environment that has only `role_keys`, if any."""

    def copy_path(path, role_keys=None):
        serialized_path = pickle.dumps(path)
        for variable in (*KEY_VARIABLES, "AWS_ENDPOINT_URL"):
            monkeypatch.delenv(variable, raising=False)
        if role_keys:
            (keys_file := tmp_path / "keys.json").write_text(json.dumps(role_keys | {"Version": 1}))
            (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {keys_file}\n")
            monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        return pickle.loads(serialized_path)

    return copy_path


def test_temporary_keys_do_not_override_worker_role(
    minio, bucket, create_temporary_keys, export_keys, send_to_worker
):
    export_keys(driver_keys := create_temporary_keys("driver"))
    file = resolve_storage_path(f"{bucket}/worker/file")
    send_to_worker(file, create_temporary_keys("worker")).write_text("")
    assert minio.list_keys(bucket) == ["worker/file"]
    assert not any(value.encode() in pickle.dumps(file) for value in driver_keys.values())


def test_worker_without_credentials_fails_check(
    bucket, create_temporary_keys, export_keys, send_to_worker
):
    export_keys(create_temporary_keys("vpp"))
    (file := resolve_storage_path(f"{bucket}/vpp/lease")).write_text("")
    worker_file = send_to_worker(file)
    expected_message = f"No S3 credentials were found on {socket.gethostname()}.*AWS_SESSION_TOKEN"
    with pytest.raises(InputError, match=expected_message):
        check_store_access(worker_file)
    with pytest.raises(RunError, match=expected_message):  # as on a node that joins later
        check_file_visible(worker_file)


def test_worker_role_precedes_long_term_keys(
    minio, bucket, create_temporary_keys, send_to_worker, monkeypatch
):
    role_keys = create_temporary_keys("vpp")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    send_to_worker(resolve_storage_path(f"{bucket}/vpp/file"), role_keys).write_text("")
    assert minio.list_keys(bucket) == ["vpp/file"]


@pytest.mark.parametrize("has_unrelated_role", [False, True])
def test_worker_falls_back_to_long_term_keys(
    bucket, create_temporary_keys, send_to_worker, has_unrelated_role
):
    role_keys = create_temporary_keys("other") if has_unrelated_role else None
    file = send_to_worker(resolve_storage_path(f"{bucket}/vpp/file"), role_keys)
    file.write_text("content")
    check_store_access(file)
    assert file.read_text() == "content"


def test_store_works_under_prefix_policy(bucket, create_temporary_keys, export_keys):
    export_keys(create_temporary_keys("vpp"))
    store = resolve_storage_path(f"{bucket}/vpp")
    store.check_readable()
    store.check_writable()
    (store / "file").write_text("")
    assert (store.exists(), (store / "file").exists()) == (False, True)
    assert CliRunner().invoke(show_store, ["--store", str(store)]).exit_code == 0
    with pytest.raises(InputError, match="AccessDenied"):
        resolve_storage_path(f"{bucket}/other").check_readable()
    with pytest.raises(RunError, match="AccessDenied"):
        resolve_storage_path(f"{bucket}/other").exists()
