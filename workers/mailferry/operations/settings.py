"""Lists, validates and stores the settings of running workers."""

import difflib
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from mailferry.config.file import ConfigFile
from mailferry.config.settable import SETTABLE, TEXT_SETTINGS
from mailferry.config.writers import MessageOptions
from mailferry.errors import ConfigError
from mailferry.operations.ledger import Ledger
from mailferry.store import readers, settings
from mailferry.store.settings import Stored

_OF_ONE_WRITER = re.compile(r"writers\.\d+\.(?=success_path$)")


@dataclass(frozen=True)
class Setting:
    reader: str
    key: str
    value: Any
    origin: Literal["stored", "file", "default"]
    without_it: Any
    """For a stored setting, what `unset` would go back to."""


async def list_settings(ledger: Ledger, only: str | None) -> list[Setting]:
    """Does not validate them: this is how to find one that the file no longer fits."""
    configuration, stored = ledger.file.configuration(), await readers.stored_settings(ledger.database)
    listed = []
    for name in [only] if only else configuration.readers:
        options, own = configuration.reader(name), stored.get(name, {})
        shown = {*(key.partition(".")[0] for key in SETTABLE)} - {"success_path"}
        values = options.model_dump(mode="json", by_alias=True, include={*shown, "sender"})
        answers = [each.success_path for each in options.writers if isinstance(each, MessageOptions)]
        values |= {"success_path": answers[0]} if answers else {}
        typed = ledger.file.document["readers"][name] | ({"success_path": True} if any(answers) else {})
        for key in dict.fromkeys([*SETTABLE, *own]):
            value, (table, _, leaf) = _at(values, key), key.partition(".")
            if own.get(key) is not None:
                listed.append(Setting(name, key, own[key], "stored", value))
            elif table in values and not isinstance(value, dict) and not (leaf and table in own):
                listed.append(Setting(name, key, value, "default" if _at(typed, key) is None else "file", None))
    return listed


def _at(table: Any, key: str) -> Any:
    for step in key.split("."):
        table = table.get(step) if isinstance(table, dict) else None
    return table


async def set_setting(ledger: Ledger, name: str, key: str, text: str) -> Any:
    """Returns the value as it was understood."""
    reader = ledger.file.configuration().reader(name)
    value = _value(name, key, text)
    if key == "success_path" and not any(isinstance(writer, MessageOptions) for writer in reader.writers):
        raise ConfigError(f'reader "{name}": success_path needs an amqp or webhook writer, and it has none.')

    def revised(stored: Stored) -> dict[str, Any]:
        kept = {each: old for each, old in stored[name].items() if not each.startswith(f"{key}.")}
        _require_valid(ledger.file, stored | {name: kept | {key: value}})
        return kept | {key: value}

    await settings.change(ledger.database, name, revised)
    await settings.wait_until_in_force(ledger.database)
    return value


async def unset_settings(ledger: Ledger, name: str, keys: Sequence[str] | None) -> list[str]:
    """All of them without `keys`. Returns those that had been stored."""
    ledger.file.configuration().reader(name)
    removed: list[str] = []

    def revised(stored: Stored) -> dict[str, Any]:
        for key in set(keys or ()).difference(stored[name]):
            _require_settable(key)
        removed.extend(key for key in stored[name] if keys is None or key in keys or key.partition(".")[0] in keys)
        kept = {key: value for key, value in stored[name].items() if key not in removed}
        try:
            ledger.file.configuration(stored)
        except ConfigError:
            return kept  # they no longer fit the file, and removing them is the way out
        _require_valid(ledger.file, stored | {name: kept})
        return kept

    await settings.change(ledger.database, name, revised)
    if removed:
        await settings.wait_until_in_force(ledger.database)
    return removed


def _require_valid(file: ConfigFile, stored: Stored) -> None:
    if faults := file.faults(stored):
        raise ConfigError("\n".join([*faults, "Nothing was changed."]))


def _require_settable(key: str) -> str:
    if (plain := _OF_ONE_WRITER.sub("", key, count=1)) not in SETTABLE:
        close = difflib.get_close_matches(key, SETTABLE, n=1, cutoff=0.8)
        advice = f'Perhaps "{close[0]}" was meant' if close else f"Change the file, or set: {', '.join(SETTABLE)}"
        raise ConfigError(f'"{key}" cannot be set on running workers. {advice}.')
    return plain


def _value(name: str, key: str, text: str) -> Any:
    """As in the file, but text needs no quotes, and stays text even if it looks like a number."""
    is_text = _require_settable(key) in TEXT_SETTINGS
    if text.strip().lower() in ("null", "none"):
        raise ConfigError(
            f"{key} cannot be null. To go back to the file's value: mailferry settings unset {name} {key}"
        )
    if re.search(r"\\(u0{4}|U0{8})", text):
        raise ConfigError(f"{key} cannot hold a NUL. Remove it.")
    with suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {text}")["value"]
        if not is_text or all(isinstance(each, str) for each in (value if isinstance(value, list) else [value])):
            return to_jsonable_python(value, inf_nan_mode="strings")
    return text
