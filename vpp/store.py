"""The location of the default store and of the runs in it, for the library and for `tasks`."""

import os
from pathlib import Path

from vpp.errors import InputError

DEFAULT_HOME = "~/.vpp"
RUNS = "runs"
RECORD = "run.json"
MODEL = "model"
LATEST = "latest"  # an alias of the run that finished last


def get_vpp_home() -> Path:
    """Return the absolute path of VPP_HOME, which may not exist yet."""
    return Path(os.environ.get("VPP_HOME") or DEFAULT_HOME).expanduser().resolve()


def get_home_store() -> Path:
    return get_vpp_home() / "store"


def get_default_store() -> str:
    """Return the path or s3:// URI in VPP_STORE, or else the path of the store in VPP_HOME."""
    return os.environ.get("VPP_STORE") or str(get_home_store())


def is_run_name(model: Path | str) -> bool:
    """Return whether `model` can only be a run's name: an existing path takes precedence."""
    text = str(model)
    return "/" not in text and not text.startswith("~") and not Path(text).exists()


def locate_model(model: Path | str) -> Path:
    """Return the directory of `model`: a path, or the name of a run in the default local store."""
    directory = _find_run(str(model)) if is_run_name(model) else Path(model).expanduser()
    if not (directory / RECORD).is_file():
        return directory
    if not (directory / MODEL).is_dir():
        raise InputError(f"Run {directory.name} has no model. `vpp store` lists the other runs.")
    return directory / MODEL


def _find_run(name: str) -> Path:
    store = get_default_store()
    if "://" in store:
        raise InputError(
            f"{name} is not a directory, and the library can't look for runs in VPP_STORE={store}. "
            "Use `vpp predict`, or copy the run's model directory to this machine."
        )
    records = (Path(store).expanduser() / RUNS).glob(f"*/{RECORD}")
    candidates = [record for record in records if name in (LATEST, record.parent.name)]
    if not candidates:
        raise InputError(
            f"{name!r} is neither a directory nor a finished run in {store}. "
            "`vpp store` lists the runs."
        )
    return max(candidates, key=lambda record: (record.stat().st_mtime, record)).parent
