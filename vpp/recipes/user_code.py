"""A network's references to users' code, and the snapshots that it holds for them."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, PrivateAttr, SerializerFunctionWrapHandler, model_serializer

from vpp.errors import InputError
from vpp.features import FeatureSet
from vpp.features.user_features import UserFeature
from vpp.user_code import ReadFile, UserCode, is_reference, read_local_file, take_snapshot

CODE_HASH_KEY = "code_hash"  # written with a network that has users' code; ignored when read

# Returns the snapshot of a reference, such as my_models.py:Mlp.
ReadCode = Callable[[str], UserCode]


def create_code_reader(
    directory: str | None = None, read_file: ReadFile = read_local_file
) -> ReadCode:
    """Return a reader of references relative to `directory`, by default the working directory.

    It reads each reference once, so that all networks get the same version of it.
    """
    return cache(
        lambda reference: take_snapshot(reference, directory or str(Path.cwd()), read_file)
    )


class NetworkCode(BaseModel):
    """The part of `Network` that concerns users' code."""

    if TYPE_CHECKING:
        name: str
        architecture: str
        options: dict[str, Any]
        features: str | list[str]

    # By reference. It is not a field, so that a recipe or a stored config can't supply source text.
    _code: dict[str, UserCode] = PrivateAttr(default_factory=dict)

    @property
    def feature_names(self) -> list[str]:
        return [self.features] if isinstance(self.features, str) else self.features

    @property
    def references(self) -> dict[str, list[str]]:
        """The references to users' code in each of the keys `architecture` and `features`."""
        names = {"architecture": [self.architecture], "features": self.feature_names}
        return {key: list(filter(is_reference, values)) for key, values in names.items()}

    @property
    def code(self) -> Mapping[str, UserCode]:
        """The snapshot of each of `references`."""
        return self._code

    def get_code(self, reference: str) -> UserCode:
        if reference not in self._code:
            raise InputError(f"Network {self.name!r} names {reference}, but holds no code for it.")
        return self._code[reference]

    def with_code(self, snapshots: Iterable[UserCode]) -> Self:
        """Return a copy that holds `snapshots`, which building it or its features will execute."""
        network = self.model_copy()
        network._code = {code.reference: code for code in snapshots}
        return network

    def get_feature_set(self, extra_columns: Sequence[str] = ()) -> FeatureSet:
        """Return `features` with the recipe's `extra_columns`. This imports users' functions."""
        parts = [
            UserFeature.bind_options(self.get_code(name), self.options)
            if is_reference(name)
            else name
            for name in self.feature_names
        ]
        return FeatureSet(tuple(parts), tuple(extra_columns))

    @model_serializer(mode="wrap")
    def _add_code_hash(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Make every cache key, run record and comparison depend on users' code."""
        fields = serialize(self)
        if self._code:
            digests = sorted((reference, code.digest) for reference, code in self._code.items())
            fields[CODE_HASH_KEY] = sha256(json.dumps(digests).encode()).hexdigest()[:32]
        return fields

    def relocate_references(self, directory: str) -> dict[str, Any]:
        """Return `architecture` and `features` as a recipe file in `directory` must write them."""

        def relocate_name(name: str) -> str:
            code = self._code.get(name)
            return _relocate_reference(code, directory.rstrip("/")) if code else name

        features = list(map(relocate_name, self.feature_names))
        return {
            "architecture": relocate_name(self.architecture),
            "features": features[0] if isinstance(self.features, str) else features,
        }


def _relocate_reference(code: UserCode, directory: str) -> str:
    file = str(code.find_file(code.module))
    origin = code.origins[file]
    is_importable = origin.removesuffix(f"/{file}") in (directory, *sys.path)
    if is_importable and ".py:" not in code.reference:
        return code.reference
    return f"{origin.removeprefix(f'{directory}/')}:{code.object_name}"
