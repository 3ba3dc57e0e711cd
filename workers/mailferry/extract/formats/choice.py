"""Handing a file to its format. The formats that need heavy libraries are imported when first met."""

import re
from codecs import BOM_UTF32_BE, BOM_UTF32_LE

from mailferry.errors import BadEmail
from mailferry.extract.formats import detect
from mailferry.extract.formats.delimited import read_csv
from mailferry.extract.formats.fixed_width import read_fixed_width
from mailferry.extract.formats.grid import Grid, NotData
from mailferry.extract.formats.json_records import read_json
from mailferry.extract.formats.plan import Plan
from mailferry.extract.text import UNDECODABLE, as_utf8

# A start that can only be plain text, so that most files need no closer look.
_PLAIN_START = re.compile(rb'(?>\xef\xbb\xbf)?+(?!(?i:BEGIN:)|GIF8|RIFF)"?[A-Za-z][ -~\t]{7}').match
_FILLED = re.compile(rb"[^\s\0]").search


def read_grid(name: str, data: bytes, charset: str, plan: Plan) -> tuple[Grid, str]:
    """The grid, and the encoding if the file is text."""
    options = plan.options
    named_as_data = name.lower().endswith(detect.DATA_ENDINGS)
    plain = _PLAIN_START(data)
    if not plain and detect.is_binary_workbook(data, named_as_data):
        from mailferry.extract.formats.workbook import read_workbook

        grid, encoding = read_workbook(data, plan), ""
    else:
        own_charset = "" if plain else detect.declared_encoding(data)
        sent, (data, encoding) = data, as_utf8(data, options.encoding, own_charset or charset)
        if not plain and not encoding.startswith("utf-32") and sent.startswith((BOM_UTF32_LE, BOM_UTF32_BE)):
            raise BadEmail("bad_encoding", "it is UTF-32, which is not read. Ask for it as UTF-8.")
        if not plain and not encoding.startswith(("utf-16", "utf-32")) and detect.is_garbled_utf16(sent):
            advice = 'Set encoding = "utf-16-le" (or "utf-16-be").'
            raise BadEmail("bad_encoding", f"it looks like UTF-16 without a byte-order mark. {advice}")
        data = detect.without_wrapping(data) if not plain or data[-1] == 0x1A else data
        if (0 in data or not plain) and _FILLED(data) and not detect.is_text(data):
            raise detect.unreadable(named_as_data)
        kind = "csv" if plain else detect.text_kind(data)
        grid = _read_text(data, kind, plan, named_as_data) if plain or _FILLED(data) else Grid((), [])
        if encoding == UNDECODABLE:
            line = data.count(b"\n", 0, data.find("\ufffd".encode())) + 1
            advice = "Ask for a corrected file, or set encoding if it has another."
            raise BadEmail("bad_encoding", f"line {line} has bytes that its encoding does not allow. {advice}")
    if not grid.headings and not grid.sparse:
        if not options.allow_empty:
            kind_of_error = BadEmail if named_as_data or not encoding else NotData
            raise kind_of_error("empty_file", "it is empty. If that means no records, set allow_empty = true.")
        grid.sparse = True
    return grid, encoding


def _read_text(data: bytes, kind: detect.TextKind, plan: Plan, named_as_data: bool) -> Grid:
    options = plan.options
    wanted = options.format
    if wanted == "fixed_width" or (wanted == "auto" and kind == "csv" and plan.has_widths):
        return read_fixed_width(data, plan)
    if wanted == "json" or (kind == "json" and wanted != "csv"):
        return read_json(data, plan)
    if wanted == "xml" or (kind == "xml" and wanted != "csv"):
        from mailferry.extract.formats.xml_records import read_xml

        return read_xml(data, plan)
    if kind == "html":
        from mailferry.extract.formats.markup_tables import read_html

        return read_html(data, plan, expected=named_as_data or wanted == "excel")
    if data.startswith(b"MIME-Version:"):
        raise detect.unreadable(named_as_data)  # Excel's single-file web page.
    expected = named_as_data or wanted == "csv" or bool(options.record_types)
    return read_csv(data.replace(b"\0", b"") if 0 in data else data, plan, expected=expected)
