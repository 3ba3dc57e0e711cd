"""The base of every option model, and the kinds of value they share."""

import math
import os
import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    model_validator,
)

from mailferry.errors import ConfigError

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_CENTURY = 36500 * 86400


class Options(BaseModel):
    """An option's docstring is its description in the reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, hide_input_in_errors=True, defer_build=True
    )


def _scaled(value: object, units: dict[str, float] | dict[str, int], expected: str) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]*)", str(value).strip().lower())
    if not match or (match[2] and match[2] not in units):
        raise ValueError(f"expected {expected}")
    return float(match[1]) * units.get(match[2], 1)


def _seconds(value: object) -> float:
    seconds = _scaled(value, _SECONDS, 'seconds, or a duration such as "90s", "15m", "24h" or "7d"')
    if seconds > _CENTURY:  # durations are added to dates
        raise ValueError('expected a hundred years ("36500d") at most')
    return seconds


def _bytes(value: object) -> int:
    return int(_scaled(value, _BYTES, 'bytes, or a size such as "150MB"'))


def _beside_the_configuration(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder") or Path.cwd()
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL. Remove it")
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} names no home folder. Write ~/ for your own, or the whole path") from None


def as_date(value: object, expected: str = "a date such as 2026-01-31") -> date:
    """Pydantic alone would take a number for seconds since 1970."""
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"expected {expected}") from None


def _one_each(run_together: str) -> AfterValidator:
    """Refuses several patterns typed as one, which would match nothing and so pass over all mail."""

    def check(patterns: tuple[str, ...]) -> tuple[str, ...]:
        if any(re.search(run_together, pattern) for pattern in patterns):
            raise ValueError('holds several patterns in one text. Give a list, as in ["first", "second"]')
        return patterns

    return AfterValidator(check)


def as_list(value: object) -> object:
    """Lets a single string stand for a list of one."""
    return [value] if isinstance(value, str) else value


Duration = Annotated[float, BeforeValidator(_seconds), Field(ge=0)]
Size = Annotated[int, BeforeValidator(_bytes), Field(gt=0)]
ConfigPath = Annotated[Path, AfterValidator(_beside_the_configuration)]
Patterns = Annotated[tuple[str, ...], BeforeValidator(as_list)]
SenderPatterns = Annotated[Patterns, _one_each(r'^[^"<]*@[^"<@]*[,;|\s][^"<@]*@|>\s*[,;|].*@')]
NamePatterns = Annotated[Patterns, _one_each(r"\.\w+(\s*[,;|]\s*|\s+)\*\.\w")]


class Secret(Options):
    """A plain string, `{ env = "NAME" }` or `{ file = "path" }`. Read when used, so other pools can do without it."""

    value: SecretStr | None = None
    env: str | None = None
    file: ConfigPath | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_origin(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"value": given}
        if not isinstance(given, dict) or len(given) != 1:
            raise ValueError('expected a quoted string, { env = "NAME" } or { file = "path" }')
        return given

    def reveal(self) -> str:
        if self.value is not None:
            return self.value.get_secret_value()
        if self.file is None:
            if not (secret := os.environ.get(self.env or "")):
                fault = "is not set" if secret is None else "is empty"
                raise ConfigError(f"the environment variable {self.env} {fault}. Set it to the secret.")
            return secret
        try:
            secret = self.file.read_text("utf-8-sig").rstrip("\r\n")
        except OSError as error:
            raise ConfigError(f"cannot read the secret in {self.file}: {error.strerror}.") from None
        except UnicodeError:
            raise ConfigError(f"the secret in {self.file} is not in UTF-8. Save it again with that encoding.") from None
        if not secret:
            raise ConfigError(f"{self.file} is empty. Put the secret in it.")
        return secret
