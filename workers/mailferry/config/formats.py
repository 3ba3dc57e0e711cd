"""How a file is laid out. A reader sets these for all its senders, and may override them for some."""

import codecs
from typing import Annotated, Literal

import webencodings
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from mailferry.config.fields import DateFormats, DecimalMark
from mailferry.config.values import Options, Patterns, as_list


def codec_name(label: str) -> str | None:
    """Python's name for a charset label. As in browsers, ISO-8859-1 means Windows-1252, which extends it."""
    try:
        known = webencodings.lookup(label)
        name = codecs.lookup(known.codec_info.name if known and known.name != "replacement" else label).name
        "a".encode(name)  # Refuses codecs that are not text encodings.
    except LookupError, ValueError:
        return None
    return name


def _known_encoding(label: str) -> str:
    if codec_name(label) is None:
        raise ValueError('expected the name of an encoding, such as "windows-1252" or "shift_jis"')
    return label


def _delimiter(given: str) -> str:
    if not given or "\n" in given or "\r" in given:
        raise ValueError('expected one or more characters and no line break, such as ";" or "\\t"')
    return "\t" if given in ("tab", "\\t") else given


class RecordType(Options):
    """One kind of row in a header-and-line file."""

    code: str | None = None
    """What such a row has in `code_column`. Without codes, rows are told apart by their number of cells."""
    columns: Patterns = ()
    """Names for its cells, in order; a blank name drops the cell. A type without columns is passed over."""
    widths: tuple[PositiveInt, ...] = ()
    """In a fixed-width file, the width of each of its columns."""
    key: Patterns = ()
    """Columns whose values name the header it belongs to. Without a key, that is the last header above it."""

    @model_validator(mode="after")
    def _consistent(self) -> RecordType:
        if self.widths and len(self.widths) != len(self.columns):
            raise ValueError("give one width for each column")
        if not set(self.key) <= set(self.columns):
            raise ValueError("each name in key must be one of columns")
        if self.code is None and not self.columns:
            raise ValueError("set code, columns or both")
        return self


class FileOptions(Options):
    encoding: Annotated[tuple[Annotated[str, AfterValidator(_known_encoding)], ...], BeforeValidator(as_list)] = ()
    """The encoding of text files that are not Unicode, or a list to try in order."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """What separates a CSV file's cells: one character or several. Found when not given."""
    quote: Annotated[str, Field(pattern=r"^[!-~]?$")] = '"'
    """The character around quoted CSV cells, or blank if cells are never quoted."""
    escape: Annotated[str, Field(pattern=r"^[!-~]?$")] = ""
    """The character before a quote inside a CSV cell, if quotes are not doubled."""
    skip_rows: NonNegativeInt | None = None
    """How many rows, empty ones included, lie above the headings. Found when not given."""
    header_rows: NonNegativeInt | None = None
    """How many rows the header has: the first names the columns. One when not given; 0 means no headings."""
    footer_rows: NonNegativeInt | None = None
    """How many filled rows at the end are not records. When not given, a row of totals there is an error."""
    ragged_right: bool = False
    """Accept CSV rows that end early, leaving their last cells empty."""
    mapping: Literal["heading", "position"] = "heading"
    """Whether `fields` find their columns by heading, or take them in order."""
    sheet: str | PositiveInt | None = None
    """The sheet's name, or its number counted from 1. By default the first visible one that is not empty."""
    error_cells: Literal["fail", "text", "empty"] = "fail"
    """Whether a cell such as `#N/A` makes a bad row, is kept as that text, or is read as empty."""
    widths: tuple[PositiveInt, ...] = ()
    """The width in characters of each column of a fixed-width file."""
    record: str | None = None
    """Where the records are: an XPath in XML, a path such as `orders.lines` in JSON. Found when obvious."""
    namespaces: dict[str, str] = Field(default_factory=dict)
    """Prefixes for XPaths, beside those that the document's root declares."""
    record_types: tuple[RecordType, ...] = ()
    """The kinds of row in a header-and-line file, from the outermost header to the line."""
    code_column: PositiveInt = 1
    """The column that holds a record type's code; in a fixed-width file, the character where it starts."""
    date_format: DateFormats = ()
    """How dates are written, such as `DD/MM/YYYY`, or a list to try in order. ISO dates are always read."""
    decimal_mark: DecimalMark | None = None
    """The decimal mark of numbers written as text."""
    allow_empty: bool = False
    """Read an empty file, or one where `record` finds nothing, as no records instead of failing its email."""

    @model_validator(mode="after")
    def _consistent(self) -> FileOptions:
        marks = [mark for mark in (self.quote, self.escape) if mark]
        if len(set(marks)) < len(marks) or any(mark in (self.delimiter or "") for mark in marks):
            raise ValueError("delimiter, quote and escape must differ")
        told_by = [len(kind.columns) if kind.code is None else kind.code for kind in self.record_types]
        if len(set(told_by)) < len(told_by):
            raise ValueError("record_types must differ in code or, without codes, in their number of columns")
        levels = [kind for kind in self.record_types if kind.columns]
        if self.record_types and not levels:
            raise ValueError("at least one of record_types needs columns")
        if any(kind.widths for kind in levels) and not all(kind.widths and kind.code for kind in levels):
            raise ValueError("in a fixed-width file, each of record_types needs a code and widths")
        for header, line in zip([RecordType(code=""), *levels], levels, strict=False):
            if not set(line.key) <= set(header.columns):
                raise ValueError("a record type's key must name columns of the type before it")
        return self
