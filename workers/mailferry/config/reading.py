"""A reader's options for turning an email into records."""

from typing import Literal

from pydantic import Field, PositiveInt, model_validator

from mailferry.config.fields import DeclaredField, FieldSource
from mailferry.config.formats import FileOptions
from mailferry.config.values import Duration, NamePatterns, Options, Patterns, SenderPatterns, Size
from mailferry.contracts.records import EML_FIELD_NAMES

Format = Literal["auto", "csv", "excel", "fixed_width", "xml", "json", "email", "attachments"]


class Limits(Options):
    email_size: Size = 150_000_000
    """The largest email that is downloaded."""
    unpacked_size: Size = 1_000_000_000
    """The most that one email's archives, or one workbook, may unpack to."""
    members: PositiveInt = 10_000
    """The most files that one email may hold, counting those inside archives and forwards."""
    nesting: PositiveInt = 10
    """How deep archives and forwards may lie inside each other."""
    columns: PositiveInt = 1_500
    """The most columns that a file may have."""
    cells: PositiveInt = 20_000_000
    """The most cells that a sheet, or a JSON or XML file's records, may span, empty ones included."""
    bad_rows: PositiveInt = 10_000
    """The most rows of one file that may be set aside."""
    parse_time: Duration = Field(120, gt=0)
    """How long one email may take to parse."""
    parse_memory: Size = 2_000_000_000
    """How much memory one parsing process may take."""


class SenderOptions(FileOptions):
    """What differs for some of a reader's senders."""

    from_: SenderPatterns = Field(alias="from", min_length=1)
    """The senders, as in a reader's `from`."""
    format: Literal["auto", "csv", "excel", "fixed_width", "xml", "json"] = "auto"
    """The format of their files."""
    fields: dict[str, FieldSource] = Field(default_factory=dict)
    """Where their files have the reader's fields. Types stay the reader's."""


class Reading(FileOptions):
    attachment: NamePatterns = ()
    """File names to read: a pattern or a list. Blank means all."""
    read: Literal["attachments", "body"] = "attachments"
    """Where the data is."""
    format: Format = "auto"
    """The data's format; `auto` judges each file by its content."""
    headers: Patterns = ()
    """Email headers to add as fields, for the `email` and `attachments` formats."""
    fields: dict[str, DeclaredField] = Field(default_factory=dict)
    """The records' fields, in order. Without them, each column is a text field under its own heading."""
    senders: tuple[SenderOptions, ...] = ()
    """Overrides for some senders. The first that matches applies."""
    new_columns: Literal["fail", "add", "ignore"] = "fail"
    """What to do with a column that `fields`, or the destination, does not have."""
    missing_columns: Literal["fail", "empty"] = "fail"
    """What to do when a file lacks a column that `fields`, or the destination, has."""
    bad_rows: Literal["fail", "set_aside"] = "fail"
    """Whether a bad row fails its email, or is set aside while the others are imported."""
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _fields_are_distinct_and_declared(self) -> Reading:
        names = [name.strip().casefold() for name in (*self.fields, *EML_FIELD_NAMES)]
        if "" in names or len(set(names)) < len(names):
            raise ValueError("the names in fields must differ from each other and from the EML fields, ignoring case")
        if unknown := [name for sender in self.senders for name in sender.fields if name not in self.fields]:
            raise ValueError(f'senders overrides the field "{unknown[0]}", which is not in the reader\'s fields')
        return self
