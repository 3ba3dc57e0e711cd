"""Parses one local file, as a reader would."""

import sys
from pathlib import Path

from pydantic import ValidationError

from mailferry.config.reading import Format, Reading
from mailferry.errors import BadEmail, ConfigError
from mailferry.extract.emails import AnyExtraction, extract_any


def reading_for(configuration: Path, reader: str | None, format: Format | None) -> Reading:
    if reader:
        from mailferry.config.file import ConfigFile

        return (
            ConfigFile.read(configuration).configuration({reader: {"format": format} if format else {}}).reader(reader)
        )
    try:
        return Reading(format=format or "auto")
    except ValidationError:
        raise ConfigError(f"--format {format} needs more options. Name a reader that has them with --reader.") from None


def parse_file(file: Path, reading: Reading) -> AnyExtraction:
    largest = reading.limits.email_size
    with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
        too_large = file.is_file() and file.stat().st_size > largest
        content = b"" if too_large else stream.read(largest + 1)
    if too_large or len(content) > largest:
        raise BadEmail("limit_email_size", f'"{file.name}" is larger than limits.email_size ({largest:,} bytes).')
    return extract_any(file.name, content, reading)
