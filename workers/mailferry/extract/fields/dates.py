"""Dates and times as people write them, to ISO 8601."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache

from mailferry.extract.fields.spelling import Spelling, all_match
from mailferry.extract.formats.grid import NATIVE

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, 9)}
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?"
)
_DAYS = (
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
    r"(?P<either>\d\d?)(?P<mark>[-/.]) ?(?P<other>\d\d?)(?P=mark) ?(?P<year>\d{4})",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    r"(?:[a-z]+, )?(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<name>[a-z]{3,9})\.?,?[-/ ]?(?P<year>\d{4})",
    r"(?:[a-z]+, )?(?P<name>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
)
_FORMS = [re.compile(day + _CLOCK) for day in _DAYS]
_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CANONICAL = {
    False: all_match(rf"\0?{_ISO_DATE}"),
    True: all_match(rf"\0?{_ISO_DATE}[T ][0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}"),
}
_strptime = lru_cache(4096)(datetime.strptime)  # It is slow, and a feed's files share most of their dates.


class Dates(Spelling):
    """The conventions are day first and month first. A time with an offset is given in UTC."""

    advice = 'Set date_format, such as "DD/MM/YYYY" or "MM/DD/YYYY"'

    def __init__(self, with_time: bool, formats: tuple[str, ...]) -> None:
        super().__init__()
        self._with_time = with_time
        self._formats = formats
        self._iso_first = not any(re.match(r"%Y.?%d", spelled) for spelled in formats)
        kind = "a date and time" if with_time else "a date with no time of day"
        self.expected = f"{kind}, in ISO form or as date_format says"

    def at_once(self, column: list[str]) -> list[str] | None:
        distinct = set(column)
        joined = "\t".join(distinct) + "\t"
        if not self._iso_first or not _CANONICAL[self._with_time](joined):
            return None
        try:
            list(map(datetime.fromisoformat, filter(None, joined.replace(NATIVE, "").split("\t"))))
        except ValueError:
            return None
        return [cell.replace(" ", "T") for cell in column] if " " in joined else column

    def readings(self, cell: str) -> dict[str, str]:
        text = cell.lstrip(NATIVE)
        if not (text != cell and "-" in text):  # A workbook's own dates are ISO whatever the format.
            for spelled in self._formats:
                with suppress(ValueError, OverflowError):
                    return {"": self._iso(_strptime(text, spelled))}
        text = " ".join(text.lower().split())
        match = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
        parts = match.groupdict() if match else {}
        orders: dict[str, tuple[str | int, str]] = {}
        if "either" in parts:
            if not self._formats:
                orders = {"day": (parts["other"], parts["either"]), "month": (parts["either"], parts["other"])}
            elif parts["hour"]:  # A format without a time still says which comes first.
                day, _, clock = text.partition(" ")
                return self.readings(f"{known[''][:10]} {clock}") if (known := self.readings(day.rstrip(","))) else {}
        elif parts:
            orders = {"": (parts.get("month") or _MONTHS.get(parts["name"], 0), parts["day"])}
        found = {}
        for order, (month, day) in orders.items():
            with suppress(ValueError, OverflowError):
                found[order] = self._iso(datetime.combine(date(int(parts["year"]), int(month), int(day)), _time(parts)))
        return found

    def _iso(self, moment: datetime) -> str:
        if moment.tzinfo and self._with_time:
            moment = moment.astimezone(UTC)
        return moment.replace(tzinfo=None).isoformat()

    def finish(self, reading: str) -> str | None:
        return reading if self._with_time else reading[:10] if reading.endswith("T00:00:00") else None


def _time(parts: dict[str, str]) -> time:
    if not parts["hour"]:
        return time()
    hour = int(parts["hour"])
    if parts["half"]:
        if hour > 12:
            raise ValueError("no such hour")
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    zone = "Z" if (parts["zone"] or "").isalpha() else parts["zone"] or ""
    return time.fromisoformat(f"{hour:02}:{parts['minute']}:{parts['second'] or '00'}{zone}")
