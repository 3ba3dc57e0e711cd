"""A reader's writers: where its records go."""

import codecs
import re
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from mailferry.config.values import ConfigPath, Duration, Options, Patterns, Secret, Size
from mailferry.contracts.records import RecordKind


def _plain_path(path: str) -> str:
    if not re.fullmatch(r"(\$\.)?[^.\[\]*$]+(\.[^.\[\]*]+)*", path):
        raise ValueError('expected a path to one value, such as "result.ok", with no indexes, wildcards or filters')
    return path.removeprefix("$.")


SuccessPath = Annotated[str, AfterValidator(_plain_path)]


class FieldSelection(Options):
    fields: Patterns = ()
    """Write only these fields, in this order. Case is ignored and `*` is a wildcard. Blank means all."""
    include: Patterns = ()
    """Fields to write as well. `EML.Header` and `EML.Body` are left out unless asked for here or in `fields`."""
    exclude: Patterns = ()
    """Fields to leave out, such as `"EML.*"`."""


class _Writer(FieldSelection):
    name: str = Field(default="", min_length=1)
    """Names the writer in receipts; by default from its type and target. Change it only while no email is open."""
    takes: RecordKind | None = None
    """Which of an email's records to store. By default, the kind that the reader's format gives."""

    @model_validator(mode="before")
    @classmethod
    def _named(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "name" in given:
            return given
        kind, target = cls.model_fields["type"].default, cls._target(given)
        return {**given, "name": f"{kind}:{target}" if target else kind}

    @classmethod
    def _target(cls, given: dict[str, Any]) -> str:
        """From the options as typed, so that it is the same wherever the configuration's folder is."""
        return PurePath(str(given["path"])).as_posix() if "path" in given else ""


class _Remote(_Writer):
    ca_file: ConfigPath | None = None
    """A PEM file of the certificate authorities to trust, in place of the system's."""


class PostgresOptions(_Remote):
    type: Literal["postgres"] = "postgres"
    table: str
    """`table` or `schema.table`. Created if it does not exist."""
    url: Secret | None = None
    """The database, as `postgresql://user:password@host/name`. By default, the ledger's."""
    mode: Literal["append", "upsert", "replace"] = "append"
    """Add rows, update the rows with the same `key`, or replace all rows of the same `scope`."""
    key: Patterns = ()
    """For `upsert`: the fields that identify a row."""
    repeated_keys: Literal["fail", "last"] = "fail"
    """For `upsert`: what to do when one email has two rows with the same key."""
    scope: Patterns = ()
    """For `replace`: the fields whose values say which rows an email replaces. Blank means the whole table."""

    @classmethod
    def _target(cls, given: dict[str, Any]) -> str:
        return str(given.get("table", ""))

    @field_validator("table")
    @classmethod
    def _a_table_name(cls, table: str) -> str:
        parts = table.split(".")
        if len(parts) > 2 or not all(0 < len(part.encode()) < 64 and not set(part) & {'"', "\0"} for part in parts):
            raise ValueError("expected table or schema.table, without quotes, each of at most 63 bytes")
        return table

    @model_validator(mode="after")
    def _options_suit_the_mode(self) -> Self:
        if self.mode == "upsert" and not self.key:
            raise ValueError('mode = "upsert" needs key, the fields that identify a row')
        if self.mode != "upsert" and (self.key or self.repeated_keys != "fail"):
            raise ValueError('key and repeated_keys need mode = "upsert"')
        if self.mode != "replace" and self.scope:
            raise ValueError('scope needs mode = "replace"')
        return self


class _TextFile(_Writer):
    path: ConfigPath
    """The file to write. Missing folders are created."""
    per_email: bool = False
    """Write a file per email, named after `path`, in place of one growing file."""


class CsvOptions(_TextFile):
    type: Literal["csv"] = "csv"
    delimiter: str = Field(default=",", pattern=r"^[\t ,;|:^~]$")
    """The character between fields."""
    line_ending: Literal["\r\n", "\n"] = "\r\n"
    """What ends a row."""
    encoding: str = "utf-8"
    """The file's encoding. `"utf-8-sig"` adds the mark by which Excel knows UTF-8."""
    escape_formulas: bool = True
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    @field_validator("encoding")
    @classmethod
    def _extends_ascii(cls, encoding: str) -> str:
        try:
            if b'",\n'.decode(encoding) == '",\n':
                return codecs.lookup(encoding).name
        except LookupError, UnicodeError:
            pass
        raise ValueError('expected an encoding that extends ASCII, such as "utf-8", "utf-8-sig" or "windows-1252"')


class JsonlOptions(_TextFile):
    type: Literal["jsonl"] = "jsonl"


class XlsxOptions(_Writer):
    type: Literal["xlsx"] = "xlsx"
    path: ConfigPath
    """Each email becomes a workbook named after this path."""
    sheet: str = Field(default="Records", pattern=r"^[^\\/?*\[\]:]{1,27}$")
    """The sheet's name."""


class FilesOptions(_Writer):
    type: Literal["files"] = "files"
    path: ConfigPath
    """The folder to save attachments in. Each email gets a folder of its own there."""
    takes: Literal["attachments"] = "attachments"
    """Always the attachments."""

    @model_validator(mode="after")
    def _has_no_fields(self) -> Self:
        if self.fields or self.include or self.exclude:
            raise ValueError("a files writer saves whole attachments: choose them with the reader's attachment option")
        return self


class StdoutOptions(_Writer):
    type: Literal["stdout"] = "stdout"


class MessageOptions(_Remote):
    chunk_records: int = Field(default=1000, gt=0)
    """The most records in one message."""
    chunk_size: Annotated[Size, Field(le=15_000_000)] = 1_000_000
    """The most bytes of records in one message. A larger record travels alone."""
    success_path: SuccessPath | None = None
    """A place in the receiver's JSON answer that must hold `true` for the email to count as imported."""
    timeout: Annotated[Duration, Field(gt=0)] = 30
    """How long to wait for the answer to one message."""
    concurrency: int = Field(default=8, gt=0, le=256)
    """How many messages one writer process may have under way."""


class AmqpOptions(MessageOptions):
    type: Literal["amqp"] = "amqp"
    url: Secret | None = None
    """The broker, as `amqps://user:password@host/vhost`. By default, mailferry's own."""
    queue: str = ""
    """The queue to publish to. Created, as a quorum queue, if it does not exist."""
    exchange: str = ""
    """An existing exchange to publish to, in place of `queue`."""
    routing_key: str | None = None
    """The routing key for `exchange`. By default, the reader's name."""

    @classmethod
    def _target(cls, given: dict[str, Any]) -> str:
        return "/".join(str(given[key]) for key in ("queue", "exchange", "routing_key") if given.get(key))

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if bool(self.queue) == bool(self.exchange) or (self.queue and self.routing_key is not None):
            raise ValueError("set either queue, or exchange with an optional routing_key")
        return self


class WebhookOptions(MessageOptions):
    type: Literal["webhook"] = "webhook"
    url: Secret
    """Where to POST the records."""
    secret: Secret
    """The key that signs each request."""
    headers: dict[str, Secret] = Field(default_factory=dict)
    """More request headers, such as `Authorization`."""

    @classmethod
    def _target(cls, given: dict[str, Any]) -> str:
        # Only the host: a webhook's path and query often hold a token.
        try:
            return (urlsplit(url).hostname or "") if isinstance(url := given.get("url"), str) else ""
        except ValueError:
            return ""


WriterOptions = Annotated[
    PostgresOptions
    | CsvOptions
    | JsonlOptions
    | XlsxOptions
    | FilesOptions
    | StdoutOptions
    | AmqpOptions
    | WebhookOptions,
    Field(discriminator="type"),
]
