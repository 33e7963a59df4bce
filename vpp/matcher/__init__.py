"""Decode pressures exactly from the valve inputs, by inverting the rig's PID controller.

docs/matcher.md describes the method. numba is imported on first access to one of the functions.
"""

from typing import TYPE_CHECKING

from vpp.lazy_exports import create_lazy_getattr
from vpp.matcher.matches import Matches, Method

if TYPE_CHECKING:
    from vpp.matcher.api import describe_compilation, match_blind, match_guided, match_like_winners
    from vpp.matcher.precision_report import count_precisions, describe_precision

__all__ = [
    "Matches",
    "Method",
    "count_precisions",
    "describe_compilation",
    "describe_precision",
    "match_blind",
    "match_guided",
    "match_like_winners",
]


__getattr__ = create_lazy_getattr(
    __name__,
    {
        "api": ["describe_compilation", "match_blind", "match_guided", "match_like_winners"],
        "precision_report": ["count_precisions", "describe_precision"],
    },
)
