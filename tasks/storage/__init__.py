"""The store: a directory or S3 prefix that holds the cache and every run's results."""

from dataclasses import replace
from pathlib import Path

from tasks.storage.local import PRIVATE_MODES, LocalPath, set_mode
from tasks.storage.paths import StoragePath
from vpp.errors import InputError
from vpp.store import get_default_store, get_home_store


def resolve_storage_path(path: str | Path) -> StoragePath:
    """Return an `S3Path` if `path` is an s3:// URI, or else an absolute `LocalPath`."""
    text = str(path)
    if text.startswith("s3://"):
        from tasks.storage.s3 import S3Path  # boto3 is slow to import

        return S3Path(text.rstrip("/"))
    if "://" in text:
        raise InputError(f"Expected a local path or an s3:// URI; got {text}.")
    return LocalPath(Path(text).expanduser().resolve().as_posix())


def locate_store(path: str | None = None) -> StoragePath:
    """Return the store at `path`, else at VPP_STORE, else in VPP_HOME.

    Files created in a local store are private. The default store's root is made private too,
    because release 0.1.0 created it with the umask.
    """
    store = resolve_storage_path(path or get_default_store())
    if not isinstance(store, LocalPath):
        return store
    if store.path == get_home_store().resolve() and store.path.is_dir():
        set_mode(store.path, PRIVATE_MODES.directory)
    return replace(store, store_root=store.path)
