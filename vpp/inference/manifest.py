"""predictor.json: its schema, and the migration of earlier format versions."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError

from vpp.data.migration import derive_profile, read_stored_scaler
from vpp.data.profile import InputProfile
from vpp.errors import InputError
from vpp.inference.coverage import MatchProfile
from vpp.inference.ensembling import MemberGroup
from vpp.inference.exhale import ExhaleCurve
from vpp.inference.intervals import IntervalModel
from vpp.inference.refinement import RefinementLimits
from vpp.serialization import check_format, format_validation_error, hash_file
from vpp.versioning import VersionedModel

MANIFEST_FILE_NAME = "predictor.json"
RESTORE_ADVICE = "Copy the model again from its source, or train it again."


class Manifest(VersionedModel):
    """A predictor's metadata. A new field needs a value in `_migrate_version_1`."""

    groups: list[MemberGroup] = Field(min_length=1)
    # SHA-256 of each member, the probe and users' code, by path. Version 1 has no checksums.
    checksums: dict[str, str] | None = None
    snap: bool  # whether the training pressures lay on the sensor's grid
    match: bool
    input_profile: InputProfile
    match_profile: MatchProfile | None  # None unless `match`
    refinement: RefinementLimits | None = None  # None unless `match`, and in version 1
    exhale: ExhaleCurve
    simulated: bool = False  # whether the training breaths were; version 1 didn't record it
    # One for each input precision. None if never calibrated, and empty with too few breaths.
    intervals: list[IntervalModel] | None = None
    has_user_code: bool = False  # if false, a member with code is rejected even when trusted

    @property
    def member_file_names(self) -> list[str]:
        return _list_member_file_names(sum(len(group.member_weights) for group in self.groups))

    def verify_checksums(self, directory: Path) -> None:
        for name, expected in (self.checksums or {}).items():
            if hash_file(path := _require_file(directory / name)) != expected:
                raise InputError(
                    f"{path} is damaged: its checksum differs from the one in "
                    f"{MANIFEST_FILE_NAME}. {RESTORE_ADVICE}"
                )

    def save(self, directory: Path) -> None:
        (directory / MANIFEST_FILE_NAME).write_text(self.model_dump_json(indent=2))

    @classmethod
    def load(cls, directory: Path) -> Self:
        path = directory / MANIFEST_FILE_NAME
        if not path.is_file():
            raise InputError(
                f"{directory} holds no saved predictor: it has no {MANIFEST_FILE_NAME}."
            )
        try:
            fields = json.loads(path.read_bytes())
            check_format(fields["format_version"], path)
            if fields["format_version"] == 1:
                fields = _migrate_version_1(fields, directory)
            return cls.model_validate(fields)
        except ValidationError as error:
            reason = format_validation_error(error)
        except KeyError as error:
            reason = f"it has no key {error}"
        except (json.JSONDecodeError, UnicodeDecodeError, TypeError) as error:
            reason = str(error)
        raise InputError(f"{path} is damaged: {reason}. {RESTORE_ADVICE}")


def _require_file(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"{path} is missing. {RESTORE_ADVICE}")
    return path


def _list_member_file_names(member_count: int) -> list[str]:
    return [f"member-{index}.safetensors" for index in range(member_count)]


def _migrate_version_1(fields: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return the version 2 fields that give the same predictions as these version 1 `fields`."""
    # One group makes the blend a single weighted median over all members.
    group = {"network": None, "weight": 1, "member_weights": fields["weights"]}
    names = _list_member_file_names(len(fields["weights"]))
    input_profile = derive_profile(
        [read_stored_scaler(_require_file(directory / name)) for name in names],
        fields["resistance"],
        fields["compliance"],
        fields["snap"],
    )
    return fields | {
        "format_version": 2,
        "groups": [group],
        "input_profile": input_profile,
        "match_profile": MatchProfile() if fields["match"] else None,
    }
