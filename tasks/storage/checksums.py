"""The checksum records and the marker of a cache entry.

Before a file is written, an empty file `checksums/NAME.SHA256` records its checksum. So a crash
never leaves an unrecorded file, parallel workers share no manifest, and when two runs write the
same file, either content is valid. The marker is written last, and holds a checksum of itself.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple, Self

from tasks.storage.paths import StoragePath
from vpp.errors import InputError
from vpp.serialization import FORMAT_VERSION, check_format, hash_file

MARKER_FILE = "finished.json"
_UNCHECKED_FORMAT_VERSION = 1  # its markers hold only metadata
_RECORD_NAME = re.compile(r"checksums/(.+)\.([0-9a-f]{64})")


@lru_cache(maxsize=4096)
def hash_stored_file(file: StoragePath, revision: str) -> str | None:
    """Return the SHA-256 of `file`, or None if it is unreadable. Each `revision` is read once."""
    try:
        with file.open_local_file() as path:
            return hash_file(path)
    except OSError:
        return None


def format_record_name(name: str, checksum: str) -> str:
    """Return the name of the empty file that records `checksum` for the file `name`."""
    return f"checksums/{name}.{checksum}"


def is_record_name(name: str) -> bool:
    return bool(_RECORD_NAME.fullmatch(name))


def parse_records(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the recorded checksums of each file, given the `names` in a cache entry."""
    checksums = defaultdict(list)
    for match in filter(None, map(_RECORD_NAME.fullmatch, sorted(names))):
        checksums[match[1]].append(match[2])
    return dict(checksums)


class DamagedMarkerError(InputError):
    """A marker is not valid JSON, or doesn't match its own checksum."""


class Marker(NamedTuple):
    """The content of the JSON file that marks a cache entry as finished."""

    metadata: dict[str, Any]
    checksums: dict[str, list[str]]  # the valid SHA-256 values of each file
    etags: dict[str, str]  # in S3, the ETag that each file had when it was last verified

    def serialize(self) -> str:
        document = self._asdict() | {"format_version": FORMAT_VERSION}
        return json.dumps({"marker_checksum": _hash_document(document)} | document)

    @classmethod
    def parse(cls, content: bytes, source: object) -> Self:
        """Return the marker in `content`, or raise DamagedMarkerError naming `source`."""
        try:
            document = json.loads(content)
            if "marker_checksum" in document or "checksums" in document:
                is_valid = document.pop("marker_checksum") == _hash_document(document)
            else:
                is_valid = document["format_version"] >= _UNCHECKED_FORMAT_VERSION
                document |= {"metadata": dict(document), "checksums": {}, "etags": {}}
        except (AttributeError, KeyError, TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise DamagedMarkerError(
                f"{source} is damaged: it is invalid JSON or fails its checksum."
            )
        check_format(document["format_version"], source)
        return cls(*(document[field] for field in cls._fields))


def _hash_document(document: dict[str, Any]) -> str:
    return sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
