"""Loading, overriding and serializing recipes."""

import re
import reprlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from vpp.errors import InputError
from vpp.recipes.settings import Network, Recipe, UnknownKeyError
from vpp.recipes.suggestions import format_suggestion
from vpp.recipes.user_code import CODE_HASH_KEY, ReadCode, create_code_reader
from vpp.recipes.yaml_parser import MAX_YAML_BYTES, YamlDocument, parse_yaml
from vpp.user_code import ReadFile, read_local_file


def list_built_in_recipes() -> dict[str, Path]:
    """Return the path of each built-in recipe, by name."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def load_recipe(
    name_or_path: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    architectures: Collection[str] | None = None,
    directory: str | None = None,
    read_file: ReadFile = read_local_file,
) -> Recipe:
    """Return the built-in recipe or the file `name_or_path`, with `overrides` applied.

    If `architectures` is given, each network's architecture must be one of them, or a user's.
    Users' code is read with `read_file`, relative to `directory`, by default that of the file.
    """
    built_in = list_built_in_recipes()
    path = built_in.get(str(name_or_path), Path(name_or_path))
    source = f"Recipe {name_or_path}"
    try:
        if not path.is_file():
            hint = format_suggestion(str(path), built_in)
            raise InputError(f"{path} is neither a built-in recipe nor a file. {hint}")
        with path.open("rb") as file:
            document = parse_yaml(file.read(MAX_YAML_BYTES + 1), source)
    except OSError as error:
        raise InputError(f"{source}: cannot read the file: {error.strerror}.") from error
    if not isinstance(document.value, dict):
        raise InputError(
            f"{source}: the document must be a mapping, but got {reprlib.repr(document.value)}. "
            "`vpp recipes quick` prints an example."
        )
    default_name = re.sub(r"[^\w-]", "_", path.stem).lstrip("-")[:64]
    recipe = _validate_recipe(
        {"name": default_name} | document.value, source, architectures, document
    )
    # An overridden reference is not read, so its file need not exist.
    read_code = create_code_reader(directory or str(path.resolve().parent), read_file)
    return _override_recipe(
        recipe,
        overrides or {},
        architectures,
        [read_code] * len(recipe.networks),
        create_code_reader(read_file=read_file),
    )


def apply_overrides(
    recipe: Recipe,
    overrides: Mapping[str, Any],
    *,
    architectures: Collection[str] | None = None,
    read_code: ReadCode | None = None,
) -> Recipe:
    """Return a validated copy of `recipe` with the values in `overrides`.

    A hyperparameter such as `epochs` applies to every network. `networks.NAME.epochs` and
    `networks.0.epochs` apply to one, and take precedence. `options.NAME` is one of `options`.
    `architectures` is as in `load_recipe`. `read_code` reads the references in `overrides`, by
    default from the working directory.
    """
    readers = [network.get_code for network in recipe.networks]
    read_code = read_code or create_code_reader()
    return _override_recipe(recipe, overrides, architectures, readers, read_code)


def dump_recipe(recipe: Recipe, directory: str | None = None) -> str:
    """Return `recipe` as YAML with every key, so that a later change of a default has no effect.

    With `directory`, an absolute path or URI, its references are valid for a file there. Without,
    they are as they were written, and each network records a hash of its code.
    """
    config = recipe.model_dump()
    if directory:
        for fields, network in zip(config["networks"], recipe.networks, strict=True):
            fields.pop(CODE_HASH_KEY, None)
            fields.update(network.relocate_references(directory))
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def split_option_key(key: str) -> tuple[str, str | None]:
    """Return the override `key` up to any `options`, and the option's name that follows."""
    if match := re.fullmatch(r"((?:networks\.[^.]+\.)?options)\.(.+)", key):
        return match[1], match[2]
    return key, None


def _override_recipe(
    recipe: Recipe,
    overrides: Mapping[str, Any],
    architectures: Collection[str] | None,
    readers: Sequence[ReadCode],
    read_overridden_code: ReadCode,
) -> Recipe:
    """Apply `overrides`. `readers` give each network's code for the keys that keep their value."""
    config = recipe.model_dump()
    changed_keys: dict[int, set[str]] = defaultdict(set)  # by the id of a mapping in `config`
    specific_keys: dict[tuple[int, str, str | None], str] = {}
    for key in sorted(overrides, key=lambda key: (key.startswith("networks."), key.count("."))):
        path, option = split_option_key(key)
        field = path.rpartition(".")[2]
        for target in _resolve_override_targets(config, path):
            other = (
                specific_keys.setdefault((id(target), field, option), key) if "." in path else key
            )
            if other != key:
                raise InputError(f"{other} and {key} both set {field} of the same network.")
            if option is None:
                target[field] = overrides[key]
            elif isinstance(target[field], dict):  # validation rejects any other type
                target[field] = target[field] | {option: overrides[key]}
            changed_keys[id(target)].add(field)
    recipe = _validate_recipe(config, f"Recipe {recipe.name} with overrides", architectures)
    networks = [
        network.with_code(
            (read_overridden_code if key in changed_keys[id(fields)] else read_code)(reference)
            for key, references in network.references.items()
            for reference in references
        )
        for network, fields, read_code in zip(
            recipe.networks, config["networks"], readers, strict=True
        )
    ]
    return recipe.model_copy(update={"networks": networks})


def _resolve_override_targets(config: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Return the mappings in `config` that the override `key` modifies."""
    networks = config["networks"]
    match key.split("."):
        case [_] if key in Recipe.model_fields and key != "networks":
            return [config]
        case [_] if key in Network.model_fields:
            return networks
        case ["networks", name_or_index, _]:
            for index, network in enumerate(networks):
                if name_or_index in (str(index), network["name"]):
                    return [network]
            hint = format_suggestion(name_or_index, [str(network["name"]) for network in networks])
            raise InputError(f"{key}: unknown network {name_or_index!r}. {hint}")
        case [_] if key != "networks":
            hint = format_suggestion(key, Recipe.model_fields | Network.model_fields)
            raise InputError(f"Unknown recipe key {key!r}. {hint}")
    raise InputError(f"Cannot override {key!r}. For one network, write networks.NAME.KEY.")


def _validate_recipe(
    config: dict[str, Any],
    source: str,
    architectures: Collection[str] | None,
    document: YamlDocument | None = None,
) -> Recipe:
    """Return `config` as a Recipe. An error names `source`, the key and its line in `document`."""
    try:
        return Recipe.model_validate(config, context={"architectures": architectures})
    except ValidationError as error:
        details = error.errors()[0]
        location, cause = details["loc"], details.get("ctx", {}).get("error")
        key_path = (*location, cause.key) if isinstance(cause, UnknownKeyError) else location
        if document and (line := document.find_line(key_path)):
            source += f", line {line}"
        reason = details["msg"].removeprefix("Value error, ")
        if details["type"] not in ("value_error", "missing", "too_long", "too_short"):
            reason += f", but got {reprlib.repr(details['input'])}."
        parts = [source, ".".join(map(str, location)), reason]
        raise InputError(": ".join(filter(None, parts))) from error
