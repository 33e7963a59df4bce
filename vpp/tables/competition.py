"""The competition's layout: a directory or zip with a training table and optional test table."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from vpp.errors import InputError
from vpp.tables.archives import extract_member, list_files, open_archive
from vpp.tables.columns import sanitize_text

TABLE_SUFFIX_PATTERN = r"\.((csv|tsv|txt)(\.(gz|bz2|xz|zst|zip))?|parquet|feather|arrows?|xlsx|zip)"


def extract_competition_files(source: Path, output_directory: Path) -> tuple[Path, Path | None]:
    """Return the training and test paths in `source`, extracting a zip to `output_directory`."""
    name = str(source)
    if source.is_dir():
        train, test = choose_competition_files((path.name for path in source.iterdir()), name)
        return source / train, source / test if test else None
    if not source.exists():
        raise InputError(f"{source}: no such directory or zip file.")
    with open_archive(source, name) as archive:
        members = {member.filename: member for member in list_files(archive)}
        train, test = choose_competition_files(members, name)
        return (
            extract_member(archive, members[train], output_directory, name),
            extract_member(archive, members[test], output_directory, name) if test else None,
        )


def choose_competition_files(file_names: Iterable[str], source: str) -> tuple[str, str | None]:
    """Return the training and test tables among `file_names`, the contents of `source`."""
    file_names = sorted(file_names)
    train, test = (_find_table(stem, file_names, source) for stem in ("train", "test"))
    if not train:
        raise InputError(
            f"{source} holds no train.csv, train.parquet or other table named train. "
            "Specify the files with --train and --test."
        )
    return train, test


def _find_table(stem: str, file_names: list[str], source: str) -> str | None:
    pattern = re.compile(stem + TABLE_SUFFIX_PATTERN)
    matches = [name for name in file_names if pattern.fullmatch(PurePosixPath(name).name.lower())]
    if len(matches) > 1:
        listing = sanitize_text(" and ".join(matches))
        raise InputError(f"{source} holds {listing}. Choose one with --{stem}.")
    return matches[0] if matches else None
