"""Workbooks: xlsx, xlsb, xls and ods."""

import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from itertools import repeat
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import Grid
from mailferry.extract.formats.plan import Plan
from mailferry.extract.formats.sheet_survey import Flaws, Package
from mailferry.extract.formats.sheets import Sheet, check_span, read_sheet

_DAMAGE = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    StopIteration,
    OSError,
    SyntaxError,
    ValueError,
    OverflowError,
    RuntimeError,
)


def read_workbook(data: bytes, plan: Plan) -> Grid:
    try:
        package = Package(data, plan) if data.startswith(b"PK") else None
        with _open(data, package) as book:
            sheets = [
                Sheet(
                    about.name,
                    about.visible == SheetVisibleEnum.Visible,
                    partial(_rows, book, package, number, about.name, plan),
                )
                for number, about in enumerate(book.sheets_metadata)
                if about.typ == SheetTypeEnum.WorkSheet
            ]
            return read_sheet(sheets, plan)
    except PasswordError:
        raise BadEmail("encrypted", "it is protected by a password. Ask for it without one.") from None
    except BaseException as error:
        # A panic in the library arrives as an exception that cannot be imported and is no Exception.
        if isinstance(error, _DAMAGE) or type(error).__name__ == "PanicException":
            raise BadEmail("bad_workbook", "it is a damaged or incomplete workbook. Ask for it again.") from None
        raise


def _open(data: bytes, package: Package | None) -> CalamineWorkbook:
    try:
        return CalamineWorkbook.from_filelike(BytesIO(data))
    except CalamineError:
        if package is None:
            raise
    # The library refuses a zip whose two headers for a part differ, even in their time, as editing in place leaves.
    return CalamineWorkbook.from_filelike(package.repacked())


def _rows(book: CalamineWorkbook, package: Package | None, number: int, name: str, plan: Plan) -> Iterator[list[Any]]:
    flaws = package.survey(number, name) if package else {}
    sheet = book.get_sheet_by_index(number, load_merged_cells=False)
    if sheet.start is None or sheet.end is None:
        return _with_flaws(iter(()), 0, 0, flaws) if flaws else iter(())
    check_span(sheet.end[0] + 1, sheet.end[1] + 1, plan)
    # The library's rows start at row 1, but at the first column in use.
    rows = sheet.iter_rows(preserve_errors=True)
    return (
        _with_flaws(rows, sheet.start[1], sheet.end[1] + 1, flaws)
        if flaws or (plan.counts_columns and sheet.start[1])
        else rows
    )


def _with_flaws(rows: Iterator[list[Any]], left: int, right: int, flaws: Flaws) -> Iterator[list[Any]]:
    """Rows from column A, with the cells that the library takes for empty even if they lie outside its area."""
    width = max([right, *(max(row) + 1 for row in flaws.values())])
    last = max(flaws, default=-1)
    number = 0
    while (found := next(rows, None)) is not None or number <= last:
        row = [*repeat("", left), *(found or ())]
        row += repeat("", width - len(row))
        for column, flaw in flaws.get(number, {}).items():
            row[column] = flaw
        yield row
        number += 1
