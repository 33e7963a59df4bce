"""The user's active Prefect profile, read without the seconds that importing Prefect takes."""

import tomllib
from pathlib import Path
from urllib.parse import urlsplit

from tasks.settings import get_environment


def describe_unused_profile() -> str | None:
    """Return a notice if the active profile names a server, as after `prefect cloud login`."""
    environment = get_environment()
    home = environment.get("PREFECT_HOME") or "~/.prefect"
    file = Path(environment.get("PREFECT_PROFILES_PATH") or Path(home, "profiles.toml"))
    try:
        content = tomllib.loads(file.expanduser().read_text())
        name = environment.get("PREFECT_PROFILE") or content["active"]
        host = urlsplit(content["profiles"][name]["PREFECT_API_URL"]).netloc.rpartition("@")[2]
    except (OSError, LookupError, TypeError, ValueError):
        return None
    if not host:
        return None
    return (
        f"an embedded server, not {host} of the profile {name!r}. To use that one, export the "
        "profile's PREFECT_API_URL and any PREFECT_API_KEY."
    )
