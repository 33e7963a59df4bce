"""A finished run's recipe and inputs as flat key-value pairs, for comparing two runs."""

from typing import Any

import yaml
from pydantic import BaseModel

from vpp.evaluation.run_record import RunRecord
from vpp.recipes import Network, Recipe

Settings = dict[str, Any]


class SettingPair(BaseModel):
    """A setting's value in two runs. None if a run doesn't have it."""

    first: Any
    second: Any


def get_recipe_name(record: RunRecord) -> str:
    return str(yaml.safe_load(record.recipe).get("name", ""))


def find_differing_settings(first: RunRecord, second: RunRecord) -> dict[str, SettingPair]:
    """Return the settings whose values differ. Recipe keys are named as `--set` takes them."""
    recipes = [yaml.safe_load(record.recipe) for record in (first, second)]
    first_settings, second_settings = (
        _describe_recipe(recipe, other_recipe) | _describe_inputs(record)
        for record, recipe, other_recipe in zip(
            (first, second), recipes, recipes[::-1], strict=True
        )
    )
    pairs = {
        key: SettingPair(first=first_settings.get(key), second=second_settings.get(key))
        for key in first_settings | second_settings
    }
    return {key: pair for key, pair in pairs.items() if pair.first != pair.second}


def _describe_inputs(record: RunRecord) -> Settings:
    return {
        "columns_hash": record.columns_hash,
        "test_hash": record.test_hash,
        "pseudo_label_hashes": record.pseudo_label_hashes or None,
        "holdout_hash": record.holdout.data_hash if record.holdout else None,
        "code_version": record.code_version,
        "device": record.device,
        "precision": record.precision,
    }


def _describe_recipe(recipe: dict[str, Any], other_recipe: dict[str, Any]) -> Settings:
    """Return `recipe` flattened. A network that `other_recipe` lacks has only one key."""
    settings = {"recipe": recipe.get("name")}
    for part in recipe.get("blend", ()):
        key = f"blend.{part.get('run') or part.get('external')}.weight"
        settings[key] = settings.get(key, 0) + part["weight"]  # a run can be named twice
    if "blend" in recipe or "blend" in other_recipe:
        return settings

    settings |= _flatten_keys(Recipe, recipe, "", ignored=("name", "description", "networks"))
    networks, other_networks = recipe["networks"], other_recipe["networks"]
    if len(networks) == len(other_networks) == 1:
        return settings | _flatten_keys(Network, networks[0], "", ignored=("name", "weight"))
    other_names = {network["name"] for network in other_networks}
    for network in networks:
        prefix = f"networks.{network['name']}"
        if network["name"] in other_names:
            settings |= _flatten_keys(Network, network, f"{prefix}.", ignored=("name",))
        else:
            settings[prefix] = network["architecture"]
    return settings


def _flatten_keys(
    schema: type[BaseModel], values: dict[str, Any], prefix: str, ignored: tuple[str, ...]
) -> Settings:
    """Return `values` under dotted keys, with `schema`'s default for a key that is newer."""
    defaults = schema.model_construct().model_dump(mode="json", warnings=False)
    settings: Settings = {}
    for key, value in (defaults | values).items():
        if key in ignored:
            continue
        if isinstance(value, dict):
            settings |= {f"{prefix}{key}.{name}": item for name, item in value.items()}
        else:
            settings[prefix + key] = value
    return settings
