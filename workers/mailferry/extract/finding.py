"""Finds the files that a reader wants, looking inside forwards and archives before applying its filter."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from mailferry.errors import BadEmail
from mailferry.extract.containers import Unopenable, open_container
from mailferry.extract.header_text import header_text
from mailferry.extract.limits import Allowance
from mailferry.extract.mime import Email, Label, Part, parse_email
from mailferry.extract.mime_encodings import uuencoded_files
from mailferry.selection.attachments import (
    ARCHIVE_EXTENSIONS,
    extension,
    is_declared_email,
    may_hold_files,
    name_for_unnamed,
)

_SYSTEM_FILE = re.compile(r"(?:^|/)(?:__MACOSX/|\._|~\$|(?:\.DS_Store|Thumbs\.db|desktop\.ini)$)")
_EMAIL_START = re.compile(rb"(?:\xef\xbb\xbf)?[\r\n]*+(?:>?From .*+\n)?[\w-]++:")
_EMAIL_HEADER = re.compile(
    rb"^(from|to|subject|date|received|return-path|message-id|mime-version|content-type):", re.IGNORECASE | re.MULTILINE
)
_BLANK_LINE = re.compile(rb"\n\r?\n")
_PART_HEADER = re.compile(rb"^content-(?:disposition: *attachment|type:.*name=)", re.IGNORECASE | re.MULTILINE)
# A sound multipart's text may quote such headers, but hardly straight after a line that looks like a boundary.
_STRAY_PART = re.compile(
    rb"\n[ \t]*+--.*+\n(?:content-.*+\n){0,8}?content-.*?(?:\n[ \t]++(?:file)?)?name[*\d]*+=", re.IGNORECASE
)

Filter = Callable[[str], bool] | None
Content = Callable[[], tuple[bytes, bool]]


class File(Struct):
    label: Label
    data: bytes
    sound: bool
    """False if its transfer encoding was damaged, so that the bytes are only a best effort."""
    named_by_filter: bool


def truncated_email(subject: str = "the email") -> BadEmail:
    fault = "stops before its end, so a file may be incomplete or missing"
    return BadEmail("truncated_email", f"{subject} {fault}. Ask the sender for it again.")


def damaged_email(doubt: str, subject: str = "the email") -> BadEmail:
    return BadEmail("damaged_email", f"{subject} is damaged: {doubt}. Ask the sender for it again.")


def looks_like_email(data: bytes) -> bool:
    """Whether it opens with headers, some of which only a mail program would write."""
    if not _EMAIL_START.match(data):
        return False
    blank = _BLANK_LINE.search(data, 1, 1_000_000)
    names = {name.lower() for name in _EMAIL_HEADER.findall(data, 0, blank.start() if blank else 1_000_000)}
    return len(names) >= 3 or b"content-type" in names or names >= {b"from", b"subject"}


class Search(Struct):
    """One pass over one email. Files are decoded one at a time, and only if they are wanted or may hold one that is."""

    allowance: Allowance
    notes: list[str]
    unopened: bool = False
    """Whether a wanted container is itself the file, as for the `attachments` format."""
    doubts: list[BadEmail] = field(default_factory=list)
    """Why finding nothing would not prove that nothing was sent."""
    unwanted: list[str] = field(default_factory=list)

    def in_email(self, email: Email, wanted: Filter, depth: int = 0, subject: str = "the email") -> Iterator[File]:
        if email.hides_a_file:
            raise damaged_email(email.doubt, subject)
        if email.doubt:
            self.doubts.append(damaged_email(email.doubt, subject))
        self.allowance.count_members(len(email.parts))
        only_text = True
        for part in email.parts:
            if not part.is_body:
                only_text = False
                if label := self._label_as_file(part, wanted):
                    yield from self.in_file(label, part.decode, wanted, depth)
        if only_text:
            yield from self._in_bodies(email, wanted, depth, subject)

    def in_file(
        self, label: Label, content: Content, wanted: Filter, depth: int, *, given: bool = False
    ) -> Iterator[File]:
        """A `given` file is read whatever its name; the filter still chooses among what it holds."""
        name = label.name
        named = wanted is not None and wanted(name)
        is_wanted = named or given or wanted is None
        if not is_wanted and not may_hold_files(label.content_type, name):
            self.unwanted.append(name)
            return
        data, sound = content()
        if is_wanted and self.unopened:
            yield File(label, data, sound, named)
            return
        try:
            inside = self._open(label, data, sound, depth + 1)
        except Unopenable as error:
            if is_wanted:
                raise
            self.doubts.append(error)
            self.notes.append(f'"{name}" could not be opened, and was passed over.')
            return
        if inside is None:
            if extension(name) in ARCHIVE_EXTENSIONS:
                self.doubts.append(damaged_email(f'"{name}" is not the archive that its name promises'))
            if is_wanted:
                yield File(label, data, sound, named or given)
            else:
                self.unwanted.append(name)
            return
        found = False
        for file in inside(wanted):
            found = True
            yield file
        if wanted and named and not found and _stands_for_its_files(label, wanted):
            for file in inside(None):
                found = True
                yield file
            if not found:
                self.doubts.append(BadEmail("empty_container", f'"{name}" holds no file. Ask the sender for it again.'))

    def _label_as_file(self, part: Part, wanted: Filter) -> Label | None:
        label = part.label
        if label.name:
            is_resource_fork = label.content_type == "application/applefile"
            return None if is_resource_fork and not self.unopened else label
        if self.unopened and wanted is None:
            return None
        name = name_for_unnamed(label.content_type)
        return replace(label, name=name) if name else None

    def _in_bodies(self, email: Email, wanted: Filter, depth: int, subject: str) -> Iterator[File]:
        """An email without attachments may have its file uuencoded in the text, or have lost its structure."""
        if _STRAY_PART.search(email.raw) or (len(email.parts) == 1 and _PART_HEADER.search(email.parts[0].encoded)):
            self.doubts.append(damaged_email("its body holds the headers of an attachment", subject))
        for part in email.parts:
            text = part.decode()[0]
            for name, data, sound in () if self.unopened else uuencoded_files(text):
                self.allowance.count_members(1)
                label = Label(name=header_text(name.decode("latin-1")))
                yield from self.in_file(label, partial(_given, data, sound), wanted, depth)

    def _open(self, label: Label, data: bytes, sound: bool, depth: int) -> Callable[[Filter], Iterator[File]] | None:
        """A way to search what the file holds, if it is a container."""
        name = label.name
        members = open_container(name, data, self.allowance)
        if members is None and not _is_email(label, data):
            return None
        self.allowance.check_depth(depth)
        if not sound:
            raise damaged_email(f'the encoding of "{name}" is broken')
        if members is None:
            if label.encoding in ("base64", "quotedprintable"):
                self.allowance.count_bytes(len(data))
            email, subject = parse_email(data, self.allowance.limits), f'the attached email "{name}"'
            if email.truncated:
                raise truncated_email(subject)
            return lambda wanted: self.in_email(email, wanted, depth, subject)

        def search(wanted: Filter) -> Iterator[File]:
            for member in members:
                if not _SYSTEM_FILE.search(member.name):
                    inner = Label(name=member.name) if member.name else Label("message/rfc822", name + ".eml")
                    yield from self.in_file(inner, partial(_unpacked, member.read), wanted, depth)

        return search


def _stands_for_its_files(label: Label, wanted: Callable[[str], bool]) -> bool:
    """Naming a container names all that it holds. But a forward, named after its subject, may match by chance."""
    if not is_declared_email(label.content_type, label.name):
        return True
    return extension(label.name) == "eml" and not wanted(label.name.rpartition(".")[0])


def _is_email(label: Label, data: bytes) -> bool:
    if is_declared_email(label.content_type, label.name):
        return _EMAIL_START.match(data) is not None or label.content_type.startswith("message/")
    return looks_like_email(data) and may_hold_files(label.content_type, label.name)


def _given(data: bytes, sound: bool) -> tuple[bytes, bool]:
    return data, sound


def _unpacked(read: Callable[[], bytes]) -> tuple[bytes, bool]:
    return read(), True
