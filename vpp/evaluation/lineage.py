"""What a model was trained from, read from the recipe in its run record.

A blend's recipe lists its runs under `blend`, each with its own `recipe` and `test_hash`.
"""

import json
from hashlib import sha256
from typing import Any

import yaml

# Recipe keys that name a run, schedule it or seed it. None changes the expected MAE.
_IGNORED_KEYS = ("name", "description", "first_seed", "trials_per_gpu")


def validate_recipe_text(recipe: str) -> None:
    """Raise ValueError unless the other functions here can read `recipe`."""
    try:
        list_pseudo_label_hashes(recipe, None)
    except (AttributeError, KeyError, TypeError, yaml.YAMLError) as error:
        raise ValueError("expected a recipe in YAML") from error


def list_pseudo_label_hashes(recipe: str, test_hash: str | None) -> list[str]:
    """Return the hashes of the test breaths that `recipe` trained on through `test_labels`."""
    return sorted(_collect_pseudo_label_hashes(yaml.safe_load(recipe), test_hash))


def compute_lineage_hash(data_hash: str, pseudo_label_hashes: list[str]) -> str:
    return _compute_hash([data_hash, pseudo_label_hashes]) if pseudo_label_hashes else data_hash


def compute_method_hash(recipe: str, lineage_hash: str, code_version: str) -> str:
    """Return a hash that two models share if they differ only by the randomness of training."""
    return _compute_hash([_drop_ignored_keys(yaml.safe_load(recipe)), lineage_hash, code_version])


def _collect_pseudo_label_hashes(recipe: dict[str, Any], test_hash: str | None) -> set[str]:
    if "blend" in recipe:
        # Format version 1 stored no `test_hash` for a blend's runs; the blend's own is the default.
        parts = [(part["recipe"], part.get("test_hash", test_hash)) for part in recipe["blend"]]
        return set().union(*(_collect_pseudo_label_hashes(*part) for part in parts))
    uses_test = any(network.get("test_labels") for network in recipe.get("networks", []))
    return {test_hash} if test_hash and uses_test and recipe.get("match", True) else set()


def _drop_ignored_keys(recipe: dict[str, Any]) -> Any:
    if "blend" in recipe:
        return [[part["weight"], _drop_ignored_keys(part["recipe"])] for part in recipe["blend"]]
    return {key: value for key, value in recipe.items() if key not in _IGNORED_KEYS}


def _compute_hash(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
