"""How a CSV file separates and quotes its cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO
from itertools import groupby, islice

from mailferry.config.reading import Reading
from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import is_blank

DELIMITERS = ",;\t|"
# Tried only when the first line has none of the usual ones.
_RARE_DELIMITERS = "~^\x1f\x01¦"
_STAND_IN = "\udfff"  # A lone surrogate, which decoded UTF-8 never has.
_LONG_DELIMITER = re.compile(r"[~^*#]?\|+[~^*#]?")
SAMPLE_BYTES = 64_000

csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True, slots=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str = ""
    spaced: bool = False
    """Whether a space follows each delimiter."""

    def rows(self, lines: Iterable[str], *, strict: bool = True) -> Iterator[list[str]]:
        long = len(self.delimiter) > 1
        rows = csv.reader(
            (line.replace(self.delimiter, _STAND_IN) for line in lines) if long else lines,
            delimiter=_STAND_IN if long else self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
            skipinitialspace=self.spaced,
            strict=strict,
        )
        return ([cell.replace(_STAND_IN, self.delimiter) for cell in row] for row in rows) if long else rows


@dataclass(slots=True)
class Fit:
    """How well a delimiter explains a sample."""

    dialect: Dialect
    rows: list[list[str]]
    run: list[list[str]]
    """The longest series of rows that have the same number of cells, and more than one."""

    @property
    def splits_first_row(self) -> bool:
        return bool(self.rows) and len(self.rows[0]) > 1

    @property
    def score(self) -> tuple[bool, int, bool]:
        return len(self.run) == len(self.rows), len(self.run), self.splits_first_row


def find_dialect(sample: str, options: Reading, stated: str | None = None) -> Fit:
    sample = "".join(islice(StringIO(sample, newline=""), options.skip_rows or 0, None))
    if delimiter := options.delimiter or stated:
        return _fit(sample, delimiter, options)
    first_line = sample.lstrip().partition("\n")[0]
    candidates = [delimiter for delimiter in DELIMITERS if delimiter in sample]
    if len(long := set(_LONG_DELIMITER.findall(first_line))) == 1 and "|" in candidates:
        candidates[candidates.index("|")] = long.pop()
    if not any(delimiter in first_line for delimiter in candidates):
        candidates += [delimiter for delimiter in _RARE_DELIMITERS if delimiter in first_line]
    fits = [_fit(sample, delimiter, options) for delimiter in candidates]
    # In a file of one column, a few cells may well hold a semicolon.
    fits = [
        fit for fit in fits if fit.splits_first_row or len(fit.run) > 2 or len(fit.run) * 2 >= max(len(fit.rows), 3)
    ]
    if not fits:
        return _fit(sample, ",", options)
    best = max(fit.score for fit in fits)
    return _break_tie([fit for fit in fits if fit.score == best])


def _fit(sample: str, delimiter: str, options: Reading) -> Fit:
    dialect = Dialect(delimiter, options.quote, options.escape)
    fit = _try(sample, dialect)
    if delimiter + " " in sample or delimiter == " ":
        spaced = _try(sample, Dialect(delimiter, options.quote, options.escape, spaced=True))
        header = fit.rows[spaced.rows.index(spaced.run[0])] if spaced.run and len(fit.rows) == len(spaced.rows) else []
        following = [cell for cell in (header or fit.rows[0] if fit.rows else [])[1:] if cell]
        if following and all(cell.startswith(" ") for cell in following):
            return spaced
    return fit


def _try(sample: str, dialect: Dialect) -> Fit:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(
            islice((row for row in dialect.rows(StringIO(sample, newline=""), strict=False) if not is_blank(row)), 60)
        )
    runs = [list(run) for width, run in groupby(rows, len) if width > 1]
    return Fit(dialect, rows, max(runs, key=len, default=[]))


def _break_tie(fits: list[Fit]) -> Fit:
    def merit(fit: Fit) -> tuple[bool, bool, bool, int]:
        stray_quotes = any('"' in cell for cell in fit.run[0])
        # A comma with a space after it is punctuation, as in `Price, net;Tax`.
        return not stray_quotes, fit.dialect.delimiter == "\t", not fit.dialect.spaced, len(fit.run[0])

    best, *others = sorted(fits, key=merit, reverse=True)
    if others and merit(others[0]) == merit(best):
        either = f"{best.dialect.delimiter!r} or {others[0].dialect.delimiter!r}"
        raise BadEmail("doubtful_delimiter", f"its cells could be separated by {either}. Set delimiter.")
    return best
