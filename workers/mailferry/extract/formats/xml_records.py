"""XML. No external entity, DTD or other file is ever loaded."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from typing import Any

from lxml import etree  # type: ignore[import-untyped, unused-ignore]

from mailferry.errors import BadEmail
from mailferry.extract.formats.grid import Grid, NotData
from mailferry.extract.formats.markup_tables import SPREADSHEET, read_xml_spreadsheet
from mailferry.extract.formats.nested import (
    OWN_TEXT,
    Members,
    as_objects,
    grid_of_objects,
    is_empty_envelope,
    nothing_at_record,
)
from mailferry.extract.formats.plan import Plan, path_heading

Element = Any  # lxml ships without types.

_SCHEMA_INSTANCE = "{http://www.w3.org/2001/XMLSchema-instance}"
_INLINE = {"a", "b", "br", "code", "div", "em", "font", "i", "p", "span", "strong", "sub", "sup", "u", "ul"}
_LINE_NAME = re.compile(r"(?:(?i:(?:^|[-_.]|order|line)(?:line|item|row|record))|Line|Item|Row|Record)$")
_OUTWARDS = re.compile(r"((?:\.\./)+|/)/?@?\w[\w:.-]*+(?>//?@?\w[\w:.-]*+)*+")


def read_xml(data: bytes, plan: Plan) -> Grid:
    root = _parse(data)
    if root.tag == f"{SPREADSHEET}Workbook":
        return read_xml_spreadsheet(root, plan)
    if root.tag == "{http://www.w3.org/2000/svg}svg":
        raise NotData("not_data", "it is an image, not a data file.")
    if plan.options.record is not None:
        return _read_selected(root, plan.options.record, plan)
    if any(declared.path for declared in plan.options.fields.values()):
        raise BadEmail("doubtful_record", "the fields' paths start from a record. Set record to its XPath.")
    if not len(root) and (_local(root.tag).endswith("s") or not root.attrib) and not (root.text or "").strip():
        return Grid((), [], sparse=True)  # Such as <orders date="..."/>.
    top = _value(root, True, release=True)
    if isinstance(top, dict) and is_empty_envelope(top):
        return Grid((), [], sparse=True)
    if isinstance(top, dict) and len(top) == 1:  # The root only wraps its records, however few or plain they are.
        top = {name: as_objects(only) if type(only) is not str else only for name, only in top.items()}
    return grid_of_objects(top, plan)


def _parse(data: bytes) -> Element:
    parser = etree.XMLParser(
        encoding="utf-8", resolve_entities="internal", no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        return etree.fromstring(data.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        # The library's own message may quote the file.
        cause = parser.error_log[0].type_name if len(parser.error_log) else "syntax error"
        cause = cause.removeprefix("ERR_").removeprefix("WAR_").replace("_", " ").lower()
        place = f"line {error.position[0]}, column {error.position[1]}"
        raise BadEmail("bad_xml", f"it is not valid XML at {place}: {cause}. Ask for a corrected file.") from None


@lru_cache(maxsize=4096)
def _local(tag: str) -> str:
    return tag.rpartition("}")[2]


@lru_cache(maxsize=4096)
def _may_repeat(parent: str, child: str) -> bool:
    """A file with one order, or an order with one line, must get the same columns as one with many."""
    outer, inner = _local(parent).lower(), child.lower()
    plurals = (f"{inner}s", f"{inner}es", f"{inner[:-1]}ies", f"{inner}list", f"arrayof{inner}")
    return outer.replace("_", "") in plurals or outer in plurals or bool(_LINE_NAME.search(child))


def _value(
    element: Element, guess_lists: bool = False, *, release: bool = False, leave_out: set[Element] | None = None
) -> Members | str:
    """The element as JSON would have it. `release` frees each child of the root once it is read."""
    members: Members = {}
    loose_text = (element.text or "").strip()
    for child in element:
        if (tail := child.tail) and not tail.isspace():
            loose_text += f" {tail.strip()}"
        if leave_out and child in leave_out:
            continue
        name = _local(child.tag)
        value = _value(child, guess_lists) if len(child) or child.keys() else (child.text or "").strip()
        if name not in members:
            listed = guess_lists and type(value) is dict and _may_repeat(element.tag, name)
            members[name] = [value] if listed else value
        elif type(members[name]) is list:
            members[name].append(value)
        else:
            members[name] = [members[name], value]
        if release:
            child.clear(keep_tail=True)
    if loose_text:
        prose = members and members.keys() <= _INLINE and not release and not leave_out
        members = (
            {OWN_TEXT: "".join(element.itertext()).strip()} if prose else members | {OWN_TEXT: loose_text.lstrip()}
        )
    if pairs := element.items():
        named = ((_local(key), value) for key, value in pairs if not key.startswith(_SCHEMA_INSTANCE))
        members = {f"@{name}" if name in members else name: value for name, value in named} | members
    return members if members.keys() - {OWN_TEXT} else members.get(OWN_TEXT, "")


def _read_selected(root: Element, record: str, plan: Plan) -> Grid:
    namespaces = {prefix: uri for prefix, uri in root.nsmap.items() if prefix} | plan.options.namespaces
    # XPath has no default namespace, but people write paths as they see the file.
    for element in root.iter("{*}*"):
        if element.prefix is None and element.tag[0] == "{" and element.nsmap[None] not in namespaces.values():
            element.tag = _local(element.tag)
    paths = [declared.path for declared in plan.options.fields.values() if declared.path]
    try:
        select = etree.XPath(record, namespaces=namespaces)
        records = select(root) or etree.XPath(f"//{record.lstrip('/.')}", namespaces=namespaces)(root)
        if not isinstance(records, list) or not all(map(etree.iselement, records)):
            raise BadEmail("bad_path", f'record = "{record}" must select elements.')
        finders = {path: _finder(path, namespaces) for path in paths}
        groups = _groups(records, finders)
    except etree.XPathError as error:
        raise BadEmail(
            "bad_path", f"an XPath cannot be used on it: {error}. Check record, path and namespaces."
        ) from None
    if not records:
        return nothing_at_record(plan) if len(root) else Grid((), [], sparse=True)
    name = _local(records[0].tag)
    return grid_of_objects([header | {name: lines} for header, lines in groups], plan, [name])


def _finder(path: str, namespaces: dict[str, str]) -> Callable[[Element], object]:
    """A path such as `../shop` passes all of a record's siblings, so it is followed once for them all."""
    find = etree.XPath(path, namespaces=namespaces, smart_strings=False)
    if not (outwards := _OUTWARDS.fullmatch(path)):
        return lambda record: _found(find(record))
    known: dict[object, object] = {}

    def shared(record: Element) -> object:
        above = tuple(islice(record.iterancestors(), outwards[1].count("..")))
        if (start := (len(above), above[-1:])) not in known:
            known[start] = _found(find(record))
        return known[start]

    return shared


def _groups(records: list[Element], finders: dict[str, Any]) -> list[tuple[Members, list[Members]]]:
    """The records under each parent, with what that parent and its ancestors say."""
    parents = dict.fromkeys(record.getparent() for record in records)
    on_the_way = {*records, *parents} | {up for at in parents if at is not None for up in at.iterancestors()}
    headers: dict[Element, Members] = {None: {}}

    def header_of(element: Element) -> Members:
        if element not in headers:
            outer, own = header_of(element.getparent()), _value(element, leave_out=on_the_way)
            members = own.items() if isinstance(own, dict) else ()
            level = _local(element.tag)
            headers[element] = outer | {f"{level}.{k}" if k in outer else k: v for k, v in members}
        return headers[element]

    groups: list[tuple[Members, list[Members]]] = []
    for record in records:
        header = header_of(record.getparent())
        if not groups or groups[-1][0] is not header:
            groups.append((header, []))
        value = _value(record)
        line: Members = value if isinstance(value, dict) else {OWN_TEXT: value}
        for path, find in finders.items():
            line[path_heading(path)] = find(record)
        groups[-1][1].append(line)
    return groups


def _found(result: object) -> object:
    if isinstance(result, float):
        return "" if result != result else repr(result).removesuffix(".0")
    if not isinstance(result, list):
        return result
    texts = [(item if isinstance(item, str) else "".join(item.itertext())).strip() for item in result]
    return texts if len(texts) > 1 else "".join(texts)
