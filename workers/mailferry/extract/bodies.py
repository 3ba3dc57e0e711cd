"""An email's body: as it was sent, and as plain text."""

import re
from typing import TYPE_CHECKING

from msgspec import Struct

from mailferry.extract.header_text import storable
from mailferry.extract.html import parse_html
from mailferry.extract.mime import Email, Label
from mailferry.extract.text import decode_text

if TYPE_CHECKING:
    from selectolax.lexbor import LexborNode

_LAYOUT = re.compile(r"<(?:br|p|div|tr|li|pre|h[1-6])\b", re.IGNORECASE)
_SPACES = re.compile(r"[ \t\r\n\f]+")
_UNSEEN = {"head", "script", "style", "template", "title"}
_BLOCKS = {
    *("address", "article", "blockquote", "caption", "center", "dd", "div", "dl", "dt", "footer", "header", "hr"),
    *("h1", "h2", "h3", "h4", "h5", "h6", "li", "ol", "p", "pre", "section", "table", "tr", "ul"),
}


class Passage(Struct):
    text: str
    html: bool
    alternative: bool
    sound: bool


def passages(email: Email, encodings: tuple[str, ...]) -> list[Passage]:
    """The body's parts. Apple Mail cuts a body in pieces around its attachments, and list servers add a footer."""
    found = []
    for part in email.parts:
        if part.is_body:
            label = part.label
            data, sound = part.decode()
            text = storable(decode_text(data, configured=encodings, declared=label.charset)[0]).replace("\r\n", "\n")
            if text and not text.isspace():
                text = _unflow(text, label) if label.flowed else text
                found.append(Passage(text.rstrip("\n"), label.content_type == "text/html", part.alternative, sound))
    return found


def body_as_sent(body: list[Passage]) -> str:
    """The HTML where there is HTML."""
    if len(body) == 1:
        return body[0].text
    return "\n".join([passage.text for passage in body if passage.html] or [passage.text for passage in body])


def body_text(body: list[Passage], *, prefer_html: bool) -> str:
    """The body without formatting, from the preferred one of its alternative renderings."""
    if any(passage.alternative and passage.html == prefer_html for passage in body):
        body = [passage for passage in body if not passage.alternative or passage.html == prefer_html]
    return "\n".join(strip_html(passage.text) if passage.html else passage.text for passage in body)


def _unflow(text: str, label: Label) -> str:
    """Joins the lines that a mail client wrapped (RFC 3676)."""
    pieces = []
    for line in text.split("\n"):
        line = line.removeprefix(" ")
        if line.endswith(" ") and line != "-- " and not line.startswith(">"):
            pieces.append(line[:-1] if label.delete_space else line)
        else:
            pieces.append(line + "\n")
    return "".join(pieces)


def strip_html(html: str) -> str:
    """The text as a reader sees it: a line for each paragraph or table row, and tabs between cells."""
    lines: list[str] = []
    line: list[str] = []

    def end_line(*, even_if_empty: bool) -> None:
        text = "".join(line).rstrip(" ")
        if text or even_if_empty:
            lines.append(text.replace("\xa0", " "))
        line.clear()

    # Text with no layout at all was only labelled HTML, and its own line breaks are what it has.
    verbatim = not _LAYOUT.search(html)
    # Each entry is a node to enter, or None for the end of a block; whether spaces count; whether in a data cell.
    stack: list[tuple[LexborNode | None, bool, bool]] = [(parse_html(html.encode()).root, verbatim, False)]
    while stack:
        node, verbatim, in_cell = stack.pop()
        tag = node.tag if node is not None else "p"
        if node is not None and tag == "-text":
            text = node.text_content or ""
            if not verbatim:
                text = _SPACES.sub(" ", text)
                text = text.lstrip(" ") if not line or line[-1].endswith((" ", "\t")) else text
            if text:
                line.append(text)
        elif tag == "br" or tag in _BLOCKS:
            if not in_cell:
                end_line(even_if_empty=tag == "br")
            elif line and not line[-1].endswith((" ", "\t")):
                line.append(" ")
        if node is None or tag in _UNSEEN:
            continue
        if tag in ("td", "th"):
            in_cell = _is_data_cell(node)
            if _cell_before(node):
                line[-1:] = ["".join(line[-1:]).rstrip(" ") + "\t"]
        elif tag in _BLOCKS:
            stack.append((None, verbatim, in_cell))
        children = list(node.iter(include_text=True))
        stack.extend((child, verbatim or tag == "pre", in_cell and tag != "table") for child in reversed(children))
    end_line(even_if_empty=False)
    return "\n".join(lines).strip("\n")


def _is_data_cell(cell: LexborNode) -> bool:
    """A cell alone in its row is page layout, and keeps its lines."""
    sibling = cell.next
    while sibling is not None and sibling.tag not in ("td", "th"):
        sibling = sibling.next
    return sibling is not None or _cell_before(cell)


def _cell_before(cell: LexborNode) -> bool:
    sibling = cell.prev
    while sibling is not None and sibling.tag not in ("td", "th"):
        sibling = sibling.prev
    return sibling is not None
