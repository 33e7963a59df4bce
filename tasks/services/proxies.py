"""SOCKS proxy variables. Prefect's HTTP client fails on one even if no request would use it."""

from importlib.util import find_spec
from urllib.parse import urlsplit
from urllib.request import proxy_bypass

from tasks.settings import get_environment, get_settings
from vpp.errors import InputError

_PROXY_VARIABLES = ("all_proxy", "http_proxy", "https_proxy")
_SUPPORTED_SCHEMES = ("socks5://", "socks5h://")


def get_socks_proxies() -> dict[str, str]:
    """Return the variables that name a SOCKS proxy, with their values."""
    return {
        name: value
        for name, value in get_environment().items()
        if name.lower() in _PROXY_VARIABLES and value.lower().startswith("socks")
    }


def list_unused_socks_variables() -> list[str]:
    """Return the variables that name a SOCKS proxy, unless a configured server is behind one."""
    settings = get_settings()
    if _is_proxied(settings.prefect_api_url) or _is_proxied(settings.mlflow_tracking_uri):
        return []
    return list(get_socks_proxies())


def check_socks_support(variable: str, url: str) -> None:
    """Raise InputError if `url`, the value of `variable`, is behind an unusable SOCKS proxy."""
    if not (proxies := get_socks_proxies()) or not _is_proxied(url):
        return
    # Prefect's client needs the first module, whichever server it calls, and MLflow's the second.
    modules = ["socksio", "socks"] if variable == "MLFLOW_TRACKING_URI" else ["socksio"]
    has_supported_scheme = all(value.startswith(_SUPPORTED_SCHEMES) for value in proxies.values())
    if not has_supported_scheme or not all(map(find_spec, modules)):
        raise InputError(
            f"{variable}={url} would be reached through the SOCKS proxy in {', '.join(proxies)}. "
            f"Add {urlsplit(url).hostname} to no_proxy, or use a socks5:// proxy and run: "
            "pip install socksio PySocks"
        )


def _is_proxied(url: str | None) -> bool:
    if not url or not url.startswith(("http://", "https://")):
        return False
    return not proxy_bypass(urlsplit(url).netloc.rpartition("@")[2])
