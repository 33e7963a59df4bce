"""VPP_HOME: the private directory for embedded servers' databases, logs and secrets."""

import secrets
import stat
from pathlib import Path

from filelock import FileLock

from vpp.errors import InputError
from vpp.store import DEFAULT_HOME, get_vpp_home


def ensure_home_directory(name: str) -> Path:
    """Return the subdirectory `name` of VPP_HOME, with mode 700 at every level.

    VPP_HOME itself keeps its mode if it is an existing directory that the user chose.
    """
    directory = get_vpp_home()
    try:
        if not directory.exists() or directory == Path(DEFAULT_HOME).expanduser().absolute():
            _ensure_private_directory(directory)
        for part in Path(name).parts:
            directory /= part
            _ensure_private_directory(directory)
    except OSError as error:
        raise InputError(
            f"Cannot create the private directory {directory}: {error.strerror}. Check VPP_HOME."
        ) from error
    return directory


def get_home_lock(name: str) -> FileLock:
    """Return the inter-process lock `name`, shared by all runs with this VPP_HOME."""
    return FileLock(ensure_home_directory("locks") / name)


def ensure_secret_file(name: str, prefix: str = "") -> Path:
    """Return a file with mode 600 that holds `prefix` and a password generated on first use."""
    path = ensure_home_directory("secrets") / name
    with get_home_lock("secrets"):
        if not path.exists():
            path.touch(mode=0o600)
        _set_mode(path, 0o600)
        if not path.stat().st_size:
            path.write_text(prefix + secrets.token_hex(24))
    return path


def quote_database_path(path: Path) -> str:
    """Return `path` for a SQLAlchemy URL, in which % starts an escape and ? the query."""
    return str(path).replace("%", "%25").replace("?", "%3F")


def _ensure_private_directory(directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    _set_mode(directory, 0o700)


def _set_mode(path: Path, mode: int) -> None:
    if stat.S_IMODE(path.stat().st_mode) != mode:
        path.chmod(mode)
