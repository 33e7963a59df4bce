"""A YAML parser that rejects duplicate keys, bounds its work and keeps line numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import yaml

from vpp.errors import InputError

MAX_YAML_BYTES = 100_000
MAX_EXPANDED_CHARACTERS = 500_000  # with every alias replaced by its value
MAX_DEPTH = 20
MAX_NUMBER_CHARACTERS = 100  # the cost of converting an integer is quadratic in its length

_TAG_PREFIX = "tag:yaml.org,2002:"


class YamlDocument(NamedTuple):
    value: Any
    root: yaml.Node | None

    def find_line(self, path: Sequence[str | int]) -> int | None:
        """Return the line number of the deepest key or list index of `path` that exists."""
        node, line = self.root, None
        for part in path:
            entries: dict[object, tuple[yaml.Node, yaml.Node]] = {}
            if isinstance(node, yaml.MappingNode):
                entries = {key.value: (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                entries = {index: (item, item) for index, item in enumerate(node.value)}
            if part not in entries:
                break
            start, node = entries[part]
            line = start.start_mark.line + 1
        return line


def parse_yaml(content: bytes, source: str) -> YamlDocument:
    """Return the single document in `content`, or raise an InputError that names `source`."""
    if len(content) > MAX_YAML_BYTES:
        raise InputError(f"{source}: the size is over the limit of {MAX_YAML_BYTES:,} bytes.")
    try:
        loader = _StrictLoader(content, source)
        root = loader.get_single_node()
        return YamlDocument(root and loader.construct_document(root), root)
    except yaml.YAMLError as error:
        raise InputError(f"{source}: invalid YAML: {error}") from error


class _StrictLoader(yaml.SafeLoader):
    """Validates each node as it is composed, before any alias or merge key is expanded."""

    def __init__(self, content: bytes, source: str) -> None:
        super().__init__(content)
        self.name = self._source = source
        self._depth = 0
        self._expanded_sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()
        if self._depth > MAX_DEPTH:
            self._reject(event, f"nesting is over the limit of {MAX_DEPTH} levels.")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node is not None
        if not isinstance(event, yaml.AliasEvent):
            self._check_size(node)
            if isinstance(node, yaml.MappingNode):
                self._check_unique_keys(node)
        elif node not in self._expanded_sizes:
            self._reject(event, f"alias {event.anchor!r} is recursive.")
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except InputError:
            raise
        except (ValueError, LookupError, AttributeError):  # PyYAML's, as for the date 2021-13-45
            type_name = node.tag.removeprefix(_TAG_PREFIX)
            self._reject(node, f"invalid YAML: {node.value!r:.100} is not a valid {type_name}.")

    def _check_size(self, node: yaml.Node) -> None:
        if isinstance(node, yaml.ScalarNode):
            size = len(node.value)
            if node.tag != f"{_TAG_PREFIX}str" and size > MAX_NUMBER_CHARACTERS:
                self._reject(node, f"a number is limited to {MAX_NUMBER_CHARACTERS} characters.")
        else:
            is_mapping = isinstance(node, yaml.MappingNode)
            children = [item for pair in node.value for item in pair] if is_mapping else node.value
            size = sum(self._expanded_sizes[child] for child in children)
        if size > MAX_EXPANDED_CHARACTERS:
            self._reject(
                node, f"aliases expand to over the limit of {MAX_EXPANDED_CHARACTERS:,} characters."
            )
        self._expanded_sizes[node] = size + 1  # with a separator, so that empty nodes count

    def _check_unique_keys(self, node: yaml.MappingNode) -> None:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.tag == f"{_TAG_PREFIX}merge":
                continue
            if key.value in lines:
                self._reject(
                    key,
                    f"duplicate key {key.value!r}, first set on line {lines[key.value]}. Keys "
                    "must be unique; each network is an item of one list, starting with '- '.",
                )
            lines[key.value] = key.start_mark.line + 1

    def _reject(self, element: Any, reason: str) -> NoReturn:
        raise InputError(f"{self._source}, line {element.start_mark.line + 1}: {reason}")
