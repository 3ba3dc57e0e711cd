"""An email in, its records out."""

import codecs
import re
from collections.abc import Generator, Iterator
from hashlib import sha256
from typing import cast

from msgspec import Struct, field

from mailferry.config.reading import Reading
from mailferry.contracts.records import EmlFields, RecordKind, Table
from mailferry.errors import BadEmail
from mailferry.extract.addresses import spelled
from mailferry.extract.bodies import Passage, body_as_sent, body_text, passages
from mailferry.extract.files import NotData, SetAsideRow, read_file
from mailferry.extract.finding import File, Search, damaged_email, looks_like_email, truncated_email
from mailferry.extract.header_text import plain_text
from mailferry.extract.headers import envelope_of
from mailferry.extract.limits import Allowance
from mailferry.extract.mime import Email, Label, parse_email
from mailferry.selection.attachments import DATA_EXTENSIONS, extension, is_declared_email, kinds_of, name_filter

# Exchange turns the rest of an Apple Mail body, signature and all, into attachments with such names.
_BODY_REMNANT = re.compile(r"ATT\d{5}\.html?")
_NAMES_SHOWN = 5


class Extracted[Eml: EmlFields | None](Struct):
    eml: Eml
    """None for a bare file."""
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    set_aside: list[SetAsideRow] = field(default_factory=list)
    skipped: str | None = None
    """Why there is nothing to import, when no attachment matches."""
    digests: list[bytes] = field(default_factory=list)
    """If asked for, the SHA-256 of each table's file; empty bytes for the email's own record."""


Extraction = Extracted[EmlFields]
AnyExtraction = Extraction | Extracted[None]


def extract_email(
    raw: bytes,
    reading: Reading,
    *,
    uidl: str = "",
    read_state: str = "",
    kinds: frozenset[RecordKind] | None = None,
    hash_files: bool = False,
) -> Extraction:
    """All the records of the given kinds, or BadEmail: never some of them."""
    email = parse_email(raw, reading.limits)
    return _at_once(extraction_steps(email, reading, uidl, read_state, kinds or kinds_of(reading), hash_files))


def _at_once(steps: Generator[int, None, Extraction]) -> Extraction:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return cast(Extraction, end.value)


def extract_any(name: str, data: bytes, reading: Reading) -> AnyExtraction:
    """The records of an email, or of a bare data file or archive."""
    kinds = kinds_of(reading)
    if "data" in kinds and not is_declared_email("", name) and not _is_saved_email(name, data):
        return _extract_bare(name, data, reading)
    if not is_declared_email("", name) and not looks_like_email(data):
        raise BadEmail("not_an_email", f'"{name}" is not an email. Leave out the format, or give an .eml file.')
    email = parse_email(data, reading.limits)
    if "data" in kinds:
        return _at_once(extraction_steps(email, reading, "", "", kinds, False))
    # These two formats are how a person looks into a damaged email, so show what there is and say what is wrong.
    damage = truncated_email() if email.truncated else damaged_email(email.doubt) if email.doubt else None
    email.truncated, email.hides_a_file, email.doubt = False, False, ""
    extraction = _at_once(extraction_steps(email, reading, "", "", kinds, False))
    if damage:
        extraction.notes.append(damage.reason)
    return extraction


def _is_saved_email(name: str, data: bytes) -> bool:
    return extension(name) not in DATA_EXTENSIONS and looks_like_email(data)


def extraction_steps(
    email: Email, reading: Reading, uidl: str, read_state: str, kinds: frozenset[RecordKind], hash_files: bool
) -> Generator[int, None, Extraction]:
    """Pauses after the EML fields and before reading each file, yielding the bytes unpacked so far."""
    fields = email.fields
    if not fields:
        raise damaged_email("it has no headers")
    # Only the email's own record can be whole when the cut falls in an attachment.
    if email.truncated and (kinds != {"email"} or not email.parts or email.parts[-1].is_body):
        raise truncated_email()
    envelope = envelope_of(fields)
    body = passages(email, reading.encoding)
    eml = EmlFields(
        uidl,
        read_state,
        plain_text(email.header),
        envelope.from_address,
        spelled(fields["to"]) if "to" in fields else "",
        spelled(fields["cc"]) if "cc" in fields else "",
        envelope.subject,
        body_as_sent(body),
    )
    result = Extracted(eml)
    collector = _Collector(result, reading, (envelope.name, envelope.address), hash_files)
    yield 0
    if "email" in kinds:
        from mailferry.extract.mail_records import email_table

        collector.add(email_table(email, eml, envelope.message_id, body_text(body, prefer_html=False), reading.headers))
    if "data" in kinds and reading.read == "body":
        yield 0
        collector.read_body(email, body)
    elif "data" in kinds:
        yield from collector.read_attachments(email)
    if "attachments" in kinds:
        yield from collector.list_attachments(email, envelope.message_id)
    if email.truncated:
        result.notes.append("The email stops before its end, within an attachment.")
    elif email.doubt:
        result.notes.append(f"The email is malformed: {email.doubt}.")
    if result.tables:
        result.skipped = None
    return result


def _extract_bare(name: str, data: bytes, reading: Reading) -> AnyExtraction:
    result: AnyExtraction = Extracted(None)
    collector = _Collector(result, reading, ("", ""), False)
    search = Search(Allowance(reading.limits), result.notes)
    for file in search.in_file(Label(name=name), lambda: (data, True), name_filter(reading.attachment), 0, given=True):
        if not collector.read(file):
            search.unwanted.append(file.label.name)
    if not result.tables:
        collector.found_nothing(search)
        raise BadEmail("not_data", f'"{name}": {result.skipped}')
    return result


class _Collector(Struct):
    result: AnyExtraction
    reading: Reading
    sender: tuple[str, str]
    hash_files: bool

    def add(self, table: Table, source: bytes | None = None) -> None:
        self.result.tables.append(table)
        if self.hash_files:
            self.result.digests.append(b"" if source is None else sha256(source).digest())

    def read_attachments(self, email: Email) -> Iterator[int]:
        search = Search(Allowance(self.reading.limits), self.result.notes)
        found = False
        for file in search.in_email(email, name_filter(self.reading.attachment)):
            yield search.allowance.unpacked
            if self.read(file):
                found = True
            else:
                search.unwanted.append(file.label.name)
        if not found:
            self.found_nothing(search)

    def read(self, file: File) -> bool:
        """Reads a data file. Passes over anything else, unless the filter or its extension says that it is one."""
        name = file.label.name
        expected = file.named_by_filter or extension(name) in DATA_EXTENSIONS
        broken = damaged_email(f'the encoding of "{name}" is broken') if not file.sound else None
        if broken and expected:
            raise broken
        try:
            if not expected and _BODY_REMNANT.fullmatch(name):
                raise NotData("not_data", name)
            self._read_table(name, file.data, file.label.charset)
        except NotData:
            if expected:
                raise
            self.result.notes.append(f'"{name}" is not a data file, and was passed over.')
            return False
        if broken:
            raise broken
        return True

    def read_body(self, email: Email, body: list[Passage]) -> None:
        # Mail clients break the long lines of the plain rendering, but not those of the HTML.
        text = body_text(body, prefer_html=True)
        if email.doubt and not text.strip():
            raise damaged_email(email.doubt)
        if not all(passage.sound for passage in body):
            raise damaged_email("the encoding of its body is broken")
        if not text.strip():
            raise BadEmail("empty_body", 'the email has no body. If its data is attached, set read = "attachments".')
        # The mark keeps the reader's encoding, or an XML declaration, from being applied a second time.
        self._read_table("", codecs.BOM_UTF8 + text.encode() + b"\n", "utf-8")

    def list_attachments(self, email: Email, message_id: str) -> Iterator[int]:
        from mailferry.extract.mail_records import attachment_table

        search = Search(Allowance(self.reading.limits), self.result.notes, unopened=True)
        found = False
        for file in search.in_email(email, name_filter(self.reading.attachment)):
            yield search.allowance.unpacked
            found = True
            self.add(attachment_table(email, file, message_id, self.reading.headers), file.data)
            if not file.sound:
                self.result.notes.append(
                    f'The encoding of "{file.label.name}" is broken; it was decoded as far as it goes.'
                )
        if not found:
            self.found_nothing(search)

    def found_nothing(self, search: Search) -> None:
        if search.doubts:
            raise search.doubts[0]
        names = list(dict.fromkeys(search.unwanted))
        shown = ", ".join(f'"{name[:200]}"' for name in names[:_NAMES_SHOWN])
        shown += f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        if not names:
            self.result.skipped = "it has no attachments."
        elif name_filter(self.reading.attachment):
            self.result.skipped = f"no attachment matches {', '.join(self.reading.attachment)}. It has: {shown}."
        else:
            self.result.skipped = f"no attachment is a data file. It has: {shown}."

    def _read_table(self, name: str, data: bytes, charset: str) -> None:
        records = read_file(name, data, self.reading, charset=charset, sender=self.sender)
        self.add(records.table, data)
        self.result.notes += records.notes
        self.result.set_aside += records.set_aside
