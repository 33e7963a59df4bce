"""Run the released commit and the current checkout with this interpreter, for comparison."""

import compileall
import io
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

RELEASE_COMMIT = "6c1a593"
REPOSITORY_DIRECTORY = Path(__file__).resolve().parent.parent
PACKAGE_NAMES = ("flows", "tasks", "vpp")


class Checkout(NamedTuple):
    """A source tree. Run its commands with `env=checkout.get_environment()`."""

    name: str
    directory: Path

    @property
    def python_command(self) -> list[str]:
        # -P keeps the working directory, which may hold another checkout, off the import path.
        return [sys.executable, "-P"]

    @property
    def vpp_command(self) -> list[str]:
        return [*self.python_command, "-m", "flows.cli"]

    def get_environment(self, **variables: str) -> dict[str, str]:
        """Return this process's environment, with `variables` and this checkout's import path."""
        return os.environ | variables | {"PYTHONPATH": str(self.directory)}


CURRENT = Checkout("current", REPOSITORY_DIRECTORY)


@contextmanager
def extract_release() -> Iterator[Checkout]:
    """Yield `RELEASE_COMMIT`, extracted from git into a temporary directory.

    Both it and `CURRENT` are compiled to bytecode. Each still compiles its own matcher on first
    use, so run `vpp match` once before timing either.
    """
    command = ["git", "-C", str(REPOSITORY_DIRECTORY), "archive", RELEASE_COMMIT]
    result = subprocess.run(command, capture_output=True)
    if result.returncode:
        sys.exit(
            f"The baseline requires commit {RELEASE_COMMIT} in the git history of "
            f"{REPOSITORY_DIRECTORY}; git reported: {result.stderr.decode().strip()}"
        )
    with TemporaryDirectory(prefix="vpp-release-") as temporary_directory:
        release = Checkout(f"release {RELEASE_COMMIT}", Path(temporary_directory))
        with tarfile.open(fileobj=io.BytesIO(result.stdout)) as archive:
            archive.extractall(release.directory, filter="data")
        for checkout in (release, CURRENT):
            for package_name in PACKAGE_NAMES:
                compileall.compile_dir(checkout.directory / package_name, quiet=1)
        yield release
