"""Users' code in a saved model: its readable copy, and the rule for when it may be executed."""

from collections.abc import Iterable
from pathlib import Path

from vpp.errors import InputError
from vpp.store import RUNS, get_default_store, get_home_store
from vpp.user_code import UserCode

CODE_DIRECTORY = "code"


class UntrustedCodeError(InputError):
    """A model holds a user's code, which the caller has not agreed to execute."""

    @classmethod
    def for_model(cls, name: object) -> "UntrustedCodeError":
        return cls(
            f"{name} holds Python code, and is outside your own store and registry. Read the files "
            f"in its {CODE_DIRECTORY}/ directory. To execute them, pass --trust-code "
            "(trust_code=True in Python and in a flow)."
        )


def is_in_own_store(directory: Path) -> bool:
    """Return whether `directory` is a run's model in the default store or in a local VPP_STORE."""
    stores = [get_home_store(), Path(get_default_store())]
    runs_directory = directory.resolve().parent.parent
    return any(runs_directory == (store / RUNS).expanduser().resolve() for store in stores)


def write_code(directory: Path, snapshots: Iterable[UserCode]) -> list[str]:
    """Write `snapshots` under the model's `directory` for review, and return the relative paths."""
    files = {name: content for code in snapshots for name, content in _list_files(code).items()}
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return list(files)


def approve_any_code(code: UserCode) -> None:
    """The `approve_code` of `Member.load` for a file that this run's own trials wrote."""


def verify_code(directory: Path, code: UserCode) -> None:
    """Raise InputError unless `code`, from a member's file, equals its copy in `directory`."""
    for name, content in _list_files(code).items():
        if not ((path := directory / name).is_file() and path.read_bytes() == content):
            raise InputError(
                f"{path} is missing, or differs from the code in the model's networks. Copy the "
                "model again from its source, or train it again."
            )


def _list_files(code: UserCode) -> dict[str, bytes]:
    return {
        f"{CODE_DIRECTORY}/{code.digest}/{path}": text.encode() for path, text in code.files.items()
    }
