"""Reads the configuration file, lays stored settings over it, and explains what is wrong with either."""

import copy
import difflib
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from mailferry.config.configuration import Configuration, secrets_in
from mailferry.config.values import Options
from mailferry.errors import ConfigError

Settings = Mapping[str, Mapping[str, Any]]
"""Overrides by reader, then by dotted key such as `on_success.move_to` or `writers.0.success_path`."""


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    document: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "ConfigFile":
        try:
            return cls(path.absolute(), tomllib.loads(path.read_text("utf-8-sig")))
        except FileNotFoundError:
            raise ConfigError(f"{path} does not exist. Write one with `mailferry init`, or name it with -c.") from None
        except OSError as error:
            raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
        except ValueError as error:
            raise ConfigError(f"{path} is not valid TOML in UTF-8: {error}.") from None

    def configuration(self, settings: Settings | None = None) -> Configuration:
        document = copy.deepcopy(self.document)
        for reader, overrides in (settings or {}).items():
            if reader in document.get("readers", {}):
                for key, value in overrides.items():
                    _override(document["readers"][reader], key, value)
        try:
            return Configuration.model_validate(document, context={"folder": self.path.parent})
        except ValidationError as error:
            faults = dict.fromkeys(f"{self.path}: {_explain(fault, document)}." for fault in error.errors())
            raise ConfigError("\n".join(faults)) from None

    def require_secrets(self, parent: str, options: object) -> None:
        for key, secret in secrets_in(options, parent):
            try:
                secret.reveal()
            except ConfigError as error:
                raise ConfigError(f"{self.path}: {key}: {error}") from None


def _override(table: Any, key: str, value: Any) -> None:
    *parents, leaf = key.split(".")
    try:
        for parent in parents:
            table = table[int(parent)] if isinstance(table, list) else table.setdefault(parent, {})
        table[leaf] = value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise ConfigError(f"the setting {key} names nothing in the configuration file.") from None


def _explain(fault: ErrorDetails, document: Any) -> str:
    key = _key(fault, document)
    context = fault.get("ctx", {})
    match fault["type"]:
        case "extra_forbidden":
            unknown = str(fault["loc"][-1])
            close = difflib.get_close_matches(unknown, _option_names(Options), n=1)
            advice = f'Perhaps "{close[0]}" was meant' if close and close != [unknown] else "Remove it, or move it"
            return f"{key}: unknown key. {advice}"
        case "missing":
            return f"{key}: is required. Add it"
        case "union_tag_not_found":
            return f"{key}.{context['discriminator'].strip(chr(39))}: is required. Add it"
        case "union_tag_invalid":
            return f"{key}.{context['discriminator'].strip(chr(39))}: should be one of {context['expected_tags']}"
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
    message = message.replace("a valid tuple", "a list").replace("a valid dictionary", "a table")
    return f"{key}: {message}" if key else message


def _key(fault: ErrorDetails, value: Any) -> str:
    """The fault's place in the user's terms: pydantic adds steps of its own for the members of a union."""
    key = ""
    for depth, step in enumerate(fault["loc"], 1):
        if isinstance(value, list) and isinstance(step, int):
            key, value = f"{key}[{step}]", value[step]
        elif isinstance(value, dict) and (step in value or (fault["type"] == "missing" and depth == len(fault["loc"]))):
            key, value = f"{key}.{step}", value.get(step)
    return key.removeprefix(".")


def _option_names(model: type[Options]) -> set[str]:
    names = {field.alias or name for name, field in model.model_fields.items()}
    return names.union(*map(_option_names, model.__subclasses__()))
