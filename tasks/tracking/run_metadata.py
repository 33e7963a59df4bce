"""The metadata that a parent MLflow run logs at its start. Does not import MLflow."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from tasks.runs.search_space import Candidate
from tasks.storage.datasets import Dataset
from vpp.recipes import dump_recipe

Params = dict[str, str]

_MAX_KEY_LENGTH = 250  # MLflow's limit


class RunMetadata(NamedTuple):
    params: Params
    datasets: Mapping[str, Dataset | None]  # by role, such as "training"
    source_tags: Mapping[str, str]
    description: str = ""  # Markdown


def flatten_recipe(recipe_yaml: str) -> Params:
    """Return a recipe's settings as MLflow params, under the keys that `--set` takes.

    A hyperparameter that all networks share has its bare key, so that runs with differently named
    networks are comparable. Any other is `networks.NAME.KEY`. A blend's parts are `blend.INDEX`.
    """
    config = yaml.safe_load(recipe_yaml)
    config.pop("description", None)
    params = {"recipe": config.pop("name")}
    for index, part in enumerate(config.pop("blend", [])):
        part["recipe"] = part["recipe"]["name"]  # the part's own run has its hyperparameters
        params |= flatten_params(part, f"blend.{index}.")
    if networks := {network.pop("name"): network for network in config.pop("networks", [])}:
        params["networks"] = ", ".join(networks)
        params |= (shared := _intersect_params([*map(flatten_params, networks.values())]))
        for name, network in networks.items():
            specific = {
                key: value for key, value in flatten_params(network).items() if key not in shared
            }
            params |= flatten_params(specific, f"networks.{name}.")
    return params | flatten_params(config)


def flatten_search(candidates: Sequence[Candidate], search: Mapping[str, Any]) -> Params:
    """Return `search` as `search.KEY`, and the other settings that all `candidates` share."""
    recipes = [flatten_recipe(dump_recipe(candidate.recipe)) for candidate in candidates]
    shared = {key: value for key, value in _intersect_params(recipes).items() if key not in search}
    return shared | flatten_params(search, "search.")


def flatten_params(values: Mapping[str, Any], prefix: str = "") -> Params:
    """Return `values` as text, with dotted keys for nested mappings and `prefix` on each key."""
    params: Params = {}
    for key, value in values.items():
        # A user's own options can have any key, but MLflow validates keys as relative paths.
        name = prefix + re.sub(r"[^\w.\-]|^\.|^$", "_", str(key))
        if isinstance(value, Mapping):
            params |= flatten_params(value, f"{name}.")
        else:
            is_list = isinstance(value, list | tuple)
            params[name[:_MAX_KEY_LENGTH]] = ", ".join(map(str, value)) if is_list else str(value)
    return params


def _intersect_params(all_params: Sequence[Params]) -> Params:
    return {
        key: value
        for key, value in all_params[0].items()
        if all(params.get(key) == value for params in all_params)
    }
