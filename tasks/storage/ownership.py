"""Identification of the files that vpp wrote in a cache entry, so that pruning keeps all others."""

import re
from collections.abc import Sequence
from contextlib import suppress

from tasks.storage.checksums import MARKER_FILE, is_record_name, parse_records
from tasks.storage.local import PARTIAL_DIRECTORY_PREFIX
from tasks.storage.paths import FileInfo, StoragePath

_PARTIAL_FILE_NAME = re.compile(rf"(.*/)?{re.escape(PARTIAL_DIRECTORY_PREFIX)}[a-z0-9_]{{8}}/[^/]+")
_SIGNATURE_SEARCH_BYTES = 16_384

# Entries of format version 1 have no checksum records, so their files are identified by name and
# content: (name pattern, whether to search the end of the file, content pattern).
_SIGNATURES = (
    (re.escape(MARKER_FILE), True, rb'(^\{|, )"format_version": \d+\}$'),
    (r"\d{5}\.parquet", True, rb"vpp_format"),
    (
        r"(examples|member|checkpoint|predictor/member-\d+)\.safetensors",
        False,
        rb'\{"__metadata__":\{"vpp":',
    ),
    (r"predictor/predictor\.json", False, rb'^\{\n  "format_version": 1,\n  "weights"'),
)


def select_owned_files(directory: StoragePath, files: Sequence[FileInfo]) -> list[FileInfo]:
    """Return those of `files`, listed from the cache entry `directory`, that vpp wrote."""
    regular_files = [file for file in files if not file.is_symlink]
    recorded_names = set(parse_records(file.name for file in regular_files))
    if recorded_names:
        recorded_names.add(MARKER_FILE)
    return [
        file
        for file in regular_files
        if file.name in recorded_names
        or is_record_name(file.name)
        or _PARTIAL_FILE_NAME.fullmatch(file.name)
        or _has_signature(directory, file)
    ]


def _has_signature(directory: StoragePath, file: FileInfo) -> bool:
    for name_pattern, is_at_end, content_pattern in _SIGNATURES:
        if file.size and re.fullmatch(name_pattern, file.name):
            offset = max(0, file.size - _SIGNATURE_SEARCH_BYTES) if is_at_end else 0
            with suppress(OSError):
                content = (directory / file.name).read_range(offset, _SIGNATURE_SEARCH_BYTES)
                return bool(re.search(content_pattern, content))
    return False
