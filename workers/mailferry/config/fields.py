"""A feed's contract: the fields that its records have."""

import re
import warnings
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PositiveInt, model_validator

from mailferry.config.values import Options, Patterns, as_list

_DATE_TOKENS = {
    "yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m", "m": "%m", "dd": "%d", "d": "%d",
    "hh": "%H", "h": "%H", "ss": "%S",
}  # fmt: skip


def _as_strptime(spelled: str) -> str:
    """Accepts `DD/MM/YYYY hh:mm` as well as `%d/%m/%Y %H:%M`."""
    if "%" not in spelled:
        spelled = re.sub(r"(?i)(?<=h)([:.]?)mm", r"\1%M", spelled)
        spelled = re.sub(r"(?i)(?<!%)(y+|m+|d+|h+|s+)", lambda m: _DATE_TOKENS.get(m[0].lower(), "%?"), spelled)
    probe = datetime(2024, 11, 23, tzinfo=UTC)
    try:
        with warnings.catch_warnings(action="ignore"):  # about a format without a year, which is refused here
            whole = date.strptime(probe.strftime(spelled), spelled) == probe.date()
    except ValueError, re.error:
        whole = False
    if not whole:
        raise ValueError('expected a format with a day, a month and a year, such as "DD/MM/YYYY" or "%d/%m/%Y"')
    return spelled


DateFormats = Annotated[tuple[Annotated[str, AfterValidator(_as_strptime)], ...], BeforeValidator(as_list)]
DecimalMark = Literal[".", ","]


def _as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else str(value)


class FieldSource(Options):
    """Where a field's values are and how they are spelled, which may differ from sender to sender."""

    heading: str | None = None
    """The column's heading in the file, if it is not the field's name."""
    aliases: Patterns = ()
    """Other headings that the column may have."""
    column: PositiveInt | None = None
    """Take this column, counted from 1, whatever its heading."""
    path: str | None = None
    """In XML, an XPath from the record; in JSON, a path such as `customer.name`, `tags[0]` or `../id`."""
    constant: Annotated[str, BeforeValidator(_as_text)] | None = None
    """Give every record this value instead of reading one."""
    date_format: DateFormats = ()
    """How this field's dates are written, if not as the reader's are."""
    decimal_mark: DecimalMark | None = None
    """This field's decimal mark, if it is not the reader's."""

    @model_validator(mode="after")
    def _one_place(self) -> FieldSource:
        if sum(place is not None for place in (self.heading, self.column, self.path, self.constant)) > 1:
            raise ValueError("set only one of heading, column, path and constant")
        return self


class DeclaredField(FieldSource):
    """A type alone, as in `quantity = "integer"`, stands for `{ type = "integer" }`."""

    type: Literal["text", "integer", "decimal", "date", "datetime", "boolean"] = "text"
    """What every value must be."""
    required: bool = False
    """A row where this field is empty is a bad row."""

    @model_validator(mode="before")
    @classmethod
    def _type_alone(cls, given: Any) -> Any:
        return {"type": given} if isinstance(given, str) else given
