"""Users' networks and feature functions: snapshots of their source, and imports from those."""

from vpp.user_code.importing import UserCodeError, import_object, report_errors
from vpp.user_code.snapshot import ReadFile, UserCode, is_reference, read_local_file, take_snapshot

__all__ = [
    "ReadFile",
    "UserCode",
    "UserCodeError",
    "import_object",
    "is_reference",
    "read_local_file",
    "report_errors",
    "take_snapshot",
]
