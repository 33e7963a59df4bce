import pytest

from tasks.storage import resolve_storage_path
from tests.support.servers import find_free_port
from vpp.errors import InputError


def test_storage_path_writes_copies_lists_and_deletes_files(store):
    (store / "a/b.txt").write_text("naïve")
    (store / "a/b.txt.old").write_text("")
    (store / "a").copy_directory_to(store / "c")
    (store / "a").delete_directory()

    assert {file.name for file in store.walk()} == {"c/b.txt", "c/b.txt.old"}
    assert (store / "c/b.txt").read_text() == "naïve"
    assert not (store / "c/b").exists()
    with (store / "c").open_local_directory() as directory:
        assert sorted(path.name for path in directory.iterdir()) == ["b.txt", "b.txt.old"]
    with pytest.raises(FileNotFoundError):
        (store / "a/b.txt").read_text()


def test_write_atomically_keeps_only_old_file_on_error(store):
    (store / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), (store / "file").write_atomically() as path:
        path.write_text("partial")
        raise ZeroDivisionError
    assert [file.name for file in store.walk()] == ["file"]
    assert (store / "file").read_text() == "old"


@pytest.mark.parametrize(
    ("variables", "expected_message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "not-the-secret"}, "Check AWS_ACCESS_KEY_ID"),
        ({"AWS_ENDPOINT_URL": f"http://127.0.0.1:{find_free_port()}"}, "AWS_ENDPOINT_URL"),
        ({}, "does not exist"),
    ],
)
def test_check_writable_names_invalid_s3_setting(bucket, monkeypatch, variables, expected_message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    path = resolve_storage_path(bucket if variables else "s3://no-such-bucket/x")
    with pytest.raises(InputError, match=expected_message) as error:
        path.check_writable()
    assert path.client_options.aws_secret_access_key not in f"{error.value} {path!r}"
