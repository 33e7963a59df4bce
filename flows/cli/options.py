"""Options that several commands share, and the parsers of their values."""

import re
from collections.abc import Callable
from typing import Any, get_args

import click

from flows.parameter_help import get_parameter_help
from tasks.compute.device import Device
from vpp.errors import InputError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def create_flow_option(parameter: str, flow_name: str = "", **attributes: Any) -> Decorator:
    """Return the click option for a flow's `parameter`, with the help text of its Prefect form."""
    help_text = get_parameter_help(parameter, flow_name)
    if attributes.get("multiple"):
        help_text += " Repeatable."
    flag = attributes.pop("flag", f"--{parameter.replace('_', '-')}")
    return click.option(flag, parameter, help=help_text, **attributes)


def create_data_options(flow_name: str = "") -> Decorator:
    """Return a decorator that adds --train, --test and --data, as `flow_name` describes them."""
    return _compose_decorators(
        create_flow_option("train", flow_name, metavar="FILE"),
        create_flow_option("test", flow_name, metavar="FILE"),
        create_flow_option("data", flow_name, metavar="DIR_OR_ZIP"),
    )


def parse_assignments(
    _context: click.Context, _parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    """Return the KEY=VALUE `pairs` as a mapping, each value parsed as in a recipe file."""
    if not pairs:
        return {}  # without importing the recipe schema
    from vpp.recipes.yaml_parser import parse_yaml

    assignments = {}
    for pair in pairs:
        key, separator, value = pair.partition("=")
        key = key.strip()
        if not separator:
            raise click.BadParameter(f"expected KEY=VALUE, got {pair!r}")
        if key in assignments:
            raise click.BadParameter(f"duplicate key {key!r}; give each key once")
        try:
            assignments[key] = parse_yaml(value.encode(errors="surrogateescape"), key).value
        except InputError as error:
            raise click.BadParameter(str(error)) from error
    return assignments


def parse_search_space(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    """Return the search space in `pairs`: KEY=A,B,C as a list, and KEY=LOW..HIGH as a string."""
    bracketed_pairs = tuple(
        # A ".." before a slash is part of a path.
        pair if re.search(r"\.\.(?!/)|=\[", pair) else re.sub("=(.*)", r"=[\1]", pair, count=1)
        for pair in pairs
    )
    return parse_assignments(context, parameter, bracketed_pairs)


def _compose_decorators(*decorators: Decorator) -> Decorator:
    def apply_decorators(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


recipe_options = _compose_decorators(
    create_flow_option("recipe", default="quick", show_default=True, metavar="NAME_OR_FILE"),
    create_flow_option("set", multiple=True, metavar="KEY=VALUE", callback=parse_assignments),
    create_flow_option("folds", type=int, metavar="N"),
    create_flow_option("seeds", type=int, metavar="N"),
    create_flow_option("epochs", type=int, metavar="N"),
)
store_option = create_flow_option("store", metavar="DIR_OR_S3")
device_option = create_flow_option(
    "device", type=click.Choice(get_args(Device)), default="auto", show_default=True
)
force_option = create_flow_option("force", is_flag=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
