"""Recipes: validated training configurations, and the built-in ones as YAML files."""

from vpp.recipes.files import apply_overrides, dump_recipe, list_built_in_recipes, load_recipe
from vpp.recipes.settings import Network, Recipe

__all__ = [
    "Network",
    "Recipe",
    "apply_overrides",
    "dump_recipe",
    "list_built_in_recipes",
    "load_recipe",
]
