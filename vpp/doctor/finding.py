"""The result of one check."""

from typing import Literal, NamedTuple

Verdict = Literal["ok", "warn", "fail", "skip"]


class Finding(NamedTuple):
    """The field names are the keys of `vpp doctor --json`."""

    check: str
    verdict: Verdict
    detail: str  # the measurement
    advice: str = ""  # the suggested fix
