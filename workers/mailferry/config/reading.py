"""A reader's options for turning an email into records."""

from typing import Literal

from mailferry.config.values import Duration, Options, Patterns, Size

Format = Literal["auto", "csv", "excel", "fixed_width", "xml", "json", "email", "attachments"]


class Limits(Options):
    email_size: Size = 150_000_000
    """The largest email that is downloaded."""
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
    new_columns: Literal["fail", "add", "ignore"] = "fail"
    """What to do with a column that `fields`, or the destination, does not have."""
    missing_columns: Literal["fail", "empty"] = "fail"
    """What to do when a file lacks a column that `fields`, or the destination, has."""
    limits: Limits = Limits()
