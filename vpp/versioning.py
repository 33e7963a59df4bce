"""The base class of stored JSON documents.

It is separate from `vpp.serialization`, whose users should not have to import pydantic.
"""

from pydantic import BaseModel

from vpp.serialization import FORMAT_VERSION


class VersionedModel(BaseModel):
    """A JSON document whose first key is the format version that wrote it."""

    format_version: int = FORMAT_VERSION
