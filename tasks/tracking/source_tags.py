"""A run's entry point, user and git commit, as the tags that MLflow's UI shows."""

import getpass
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from vpp.store import get_vpp_home

GIT_TIMEOUT_SECONDS = 5
_TAG_PREFIX = "mlflow.source.git."


def read_source_tags(entry_point: str, recipe: str | None = None) -> dict[str, str]:
    """Return the tags of a run of `entry_point`. `recipe` is a name, a path or a URI."""
    tags = {"mlflow.source.name": entry_point, "mlflow.source.type": "LOCAL"}
    with suppress(KeyError, OSError):  # a container's user ID may have no name
        tags["mlflow.user"] = getpass.getuser()
    with suppress(OSError):  # the working directory may have been deleted
        tags |= _read_git_tags(recipe)
    return tags


def _read_git_tags(recipe: str | None) -> dict[str, str]:
    """Return the tags of the repository that holds the file `recipe`, or the working directory.

    The result is empty if neither is in a repository with a commit, or if git is not installed.
    """
    directories = [Path(recipe).parent] if recipe and Path(recipe).is_file() else []
    # The worker of `vpp up` runs in VPP_HOME, which is not the user's project.
    if not Path.cwd().is_relative_to(get_vpp_home().resolve()):
        directories.append(Path.cwd())
    return next(filter(None, map(_read_repository_tags, directories)), {})


def _read_repository_tags(directory: Path) -> dict[str, str]:
    if not (commit := _run_git(directory, "rev-parse", "--verify", "HEAD")):
        return {}
    changes = _run_git(directory, "status", "--porcelain", "--untracked-files=no", "--no-renames")
    tags = {
        "commit": commit,
        "branch": _run_git(directory, "branch", "--show-current"),
        "dirty": None if changes is None else str(bool(changes)).lower(),
        "repoURL": _redact_remote_url(_run_git(directory, "config", "remote.origin.url") or ""),
    }
    return {_TAG_PREFIX + key: value for key, value in tags.items() if value}


def _redact_remote_url(url: str) -> str:
    """Return `url` without credentials or a query. Unlike in a URI, a password may hold a slash."""
    return re.sub(r"^(?!git@[^@]*$)([\w+.-]+://)?.*@", r"\1", url).partition("?")[0]


def _run_git(directory: Path, *arguments: str) -> str | None:
    """Return the output of git with `arguments` in `directory`, or None if it fails."""
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=directory,
            capture_output=True,
            check=True,
            encoding="utf-8",
            errors="replace",
            timeout=GIT_TIMEOUT_SECONDS,
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
