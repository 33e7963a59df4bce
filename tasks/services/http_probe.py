"""HTTP health probes, for embedded servers and the user's own. They send no credentials."""

from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

PROBE_TIMEOUT_SECONDS = 5


def get_http_status(url: str, *, use_proxy: bool) -> int:
    """Return the status code of a GET of `url`. Raise OSError if there is no HTTP response."""
    opener = build_opener(ProxyHandler(None if use_proxy else {}))
    try:
        with opener.open(url, timeout=PROBE_TIMEOUT_SECONDS) as response:
            return response.status
    except HTTPError as error:
        error.close()
        return error.code
    except HTTPException as error:
        raise ConnectionError("the response is not HTTP/1") from error


def is_healthy(url: str) -> bool:
    """Return whether a GET of the loopback `url` has status 200."""
    try:
        return get_http_status(url, use_proxy=False) == 200
    except OSError:
        return False
