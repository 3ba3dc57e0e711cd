"""Reads the configuration file, lays stored settings over it, and explains what is wrong with either."""

import copy
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mailferry.config.configuration import Configuration, secrets_in
from mailferry.config.faults import explain
from mailferry.errors import ConfigError

Settings = Mapping[str, Mapping[str, Any]]
"""Overrides by reader, then by dotted key such as `on_success.move_to` or `writers.0.success_path`.

A bare `success_path` goes to all of the reader's writers that have one.
"""


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    document: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> ConfigFile:
        try:
            return cls(path.absolute(), tomllib.loads(path.read_text("utf-8-sig")))
        except FileNotFoundError:
            raise ConfigError(f"{path} does not exist. Write one with `mailferry init`, or name it with -c.") from None
        except OSError as error:
            raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
        except UnicodeError:
            raise ConfigError(f"{path} is not in UTF-8. Save it again with that encoding.") from None
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(
                f"{path} is not valid TOML: {error}. Text goes in straight quotes, single ones if it has a "
                "backslash, and a key or table is given only once."
            ) from None

    def configuration(self, settings: Settings | None = None) -> Configuration:
        if isinstance(outcome := self._validated(settings), Configuration):
            return outcome
        if own := self.faults():
            raise ConfigError("\n".join(f"{self.path}: {fault}" for fault in own))
        faults = "\n".join(f"{self.path}, with its overrides: {fault}" for fault in outcome)
        raise ConfigError(f"{faults}\nThe file alone is sound. For the stored settings, see: mailferry settings list")

    def faults(self, settings: Settings | None = None) -> list[str]:
        """Each gives its key, what is wrong and the fix."""
        return [] if isinstance(outcome := self._validated(settings), Configuration) else outcome

    def _validated(self, settings: Settings | None) -> Configuration | list[str]:
        document = copy.deepcopy(self.document)
        readers = document.get("readers")
        for reader, overrides in (settings or {}).items():
            # A table goes before its keys. A null is no value, so it cannot lift a limit that the file sets.
            for key in sorted(overrides) if isinstance(readers, dict) and reader in readers else ():
                try:
                    if overrides[key] is not None:
                        _override(document["readers"][reader], key, copy.deepcopy(overrides[key]))
                except AttributeError, IndexError, TypeError, ValueError:
                    return [f"readers.{reader}.{key}: names nothing in the file. Unset it."]
        try:
            return Configuration.model_validate(document, context={"folder": self.path.parent})
        except ValidationError as error:
            return list(dict.fromkeys(f"{explain(fault, document)}." for fault in error.errors()))

    def require_secrets(self, parent: str, options: object) -> None:
        for key, secret in secrets_in(options, parent):
            try:
                secret.reveal()
            except ConfigError as error:
                raise ConfigError(f"{self.path}: {key}: {error}") from None


def _override(table: Any, key: str, value: Any) -> None:
    if key == "success_path":
        for writer in table.get("writers", ()):
            if writer.get("type") in ("amqp", "webhook"):
                writer[key] = value
        return
    *parents, leaf = key.split(".")
    for parent in parents:
        table = table[int(parent)] if isinstance(table, list) else table.setdefault(parent, {})
    table[leaf] = value
