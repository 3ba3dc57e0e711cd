"""A reader's options for turning an email into records."""

from typing import Literal

from pydantic import PositiveInt

from mailferry.config.values import Duration, Options, Patterns, Size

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
    cells: PositiveInt = 25_000_000
    """The most cells that a sheet may span, from its first cell to its last, empty ones included."""
    parse_time: Duration = 120
    """How long one email may take to parse."""
    parse_memory: Size = 2_000_000_000
    """How much memory one parsing process may take."""


class Reading(Options):
    attachment: Patterns = ()
    """File names to read: a pattern or a list. Blank means all."""
    read: Literal["attachments", "body"] = "attachments"
    """Where the data is."""
    format: Format = "auto"
    """The data's format; `auto` judges each file by its content."""
    headers: Patterns = ()
    """Email headers to add as fields, for the `email` and `attachments` formats."""
    encoding: Patterns = ()
    """The encoding of text files that are not Unicode, or a list to try in order."""
    new_columns: Literal["fail", "add", "ignore"] = "fail"
    """What to do with a column that `fields`, or the destination, does not have."""
    missing_columns: Literal["fail", "empty"] = "fail"
    """What to do when a file lacks a column that `fields`, or the destination, has."""
    bad_rows: Literal["fail", "set_aside"] = "fail"
    """Whether a bad row fails its email, or is set aside while the others are imported."""
    limits: Limits = Limits()
