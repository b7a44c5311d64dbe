"""Settings as flat dotted names, to and from YAML files and KEY=VALUE arguments."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from raynot.errors import InputError

Settings = dict[str, Any]

LARGEST_FILE = 2**20
MOST_SETTINGS = 10_000


def flatten(tree: Mapping[Any, Any]) -> Settings:
    flat: Settings = {}
    for key, value in leaves(tree, ""):
        if key in flat:
            raise InputError(f"The setting {key} is given twice.")
        if len(flat) == MOST_SETTINGS:
            raise InputError(f"There are more than {MOST_SETTINGS:,} settings.")
        flat[key] = value
    return flat


def leaves(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nest(settings: Settings) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in sorted(settings.items()):
        *sections, last = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
            if not isinstance(node, dict):
                raise InputError(f"{key} cannot be set, since {section} is given a single value.")
        node[last] = value
    return tree


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split("To suppress")[0].split())
        raise InputError(f"{origin} is not valid YAML: {cause}") from error


def read_settings(path: Path) -> Settings:
    return flatten(read_tree(path))


def read_tree(path: Path) -> Settings:
    if not path.is_file():
        raise InputError(f"The settings file {path.absolute()} does not exist.")
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(
            f"{path} is not a settings file: it is larger than {LARGEST_FILE:,} bytes."
        )
    tree = parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(tree, dict):
        raise InputError(f"{path} must hold settings such as 'cost: {{kind: weak}}'.")
    return tree


def parse_assignments(assignments: list[str]) -> Settings:
    """Later assignments win."""
    settings: Settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}.")
        settings |= flatten({key.strip(): parse_yaml(text, f"The value of {key}")})
    return settings


def to_yaml(tree: dict[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.dump(tree, text)
    return text.getvalue()
