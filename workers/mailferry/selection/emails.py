"""Decides from an email's headers, date and flags whether a reader wants it."""

import hashlib
import re
from collections.abc import Sequence
from datetime import datetime

from mailferry.config.readers import Reader
from mailferry.contracts.records import RecordKind
from mailferry.selection.attachments import kinds_of
from mailferry.selection.patterns import fold, matcher, sender_matcher

_FILTERS = {
    "sender", "subject", "attachment", "read", "format", "since", "since_days", "only_unread", "search",
    "server_search", "dmarc_verified_by",
}  # fmt: skip
_PIECE = re.compile(r'\\.|[()"]|[^\\()"]+', re.DOTALL)


def filters_digest(reader: Reader) -> str:
    """Changes when a reader might want mail that it passed over before."""
    filters = reader.model_dump_json(include=_FILTERS, exclude_defaults=True)
    return hashlib.sha256(f"{filters}{sorted(kinds_taken(reader))}".encode()).hexdigest()[:16]


def kinds_taken(reader: Reader) -> frozenset[RecordKind]:
    """The kinds of record that a reader's writers take."""
    implied = kinds_of(reader)
    return (
        frozenset(kind for writer in reader.writers for kind in ([writer.takes] if writer.takes else implied))
        or implied
    )


class Selection:
    """Make one per poll: `since_days` moves with the date."""

    def __init__(self, reader: Reader) -> None:
        self._sender = sender_matcher(reader.sender)
        self._subject = matcher(reader.subject)
        self._earliest = reader.earliest_date()
        self._only_unread = reader.only_unread
        self._search_key, text = reader.search_terms
        self._search_text = fold(text)
        # Text with an @ is an address or its start, and is no easier to imitate than the `from` filter.
        self._search_address = sender_matcher((f"*{text}*" if text.startswith("@") else f"{text}*",))
        self.verifier = reader.dmarc_verified_by

    def rejection(
        self,
        name: str,
        address: str,
        subject: str,
        arrived_at: datetime,
        *,
        read: bool = False,
        authentication_results: Sequence[str] = (),
    ) -> str | None:
        """The setting that rejects this email, or None if the reader wants it."""
        if not self._sender(name, address):
            return "from"
        if not self._subject(subject):
            return "subject"
        if self._earliest and arrived_at.date() < self._earliest:
            return "since"
        if read and self._only_unread:
            return "only_unread"
        if self._search_key and not self._found(name, address, subject, read):
            return "search"
        if self.verifier and not _passed_dmarc(authentication_results, self.verifier, address):
            return "dmarc_verified_by"
        return None

    def _found(self, name: str, address: str, subject: str, read: bool) -> bool:
        match self._search_key:
            case "SEEN" | "UNSEEN":
                return read == (self._search_key == "SEEN")
            case "FROM" if "@" in self._search_text:
                return self._search_address(name, address)
            case "FROM":
                return self._search_text in fold(address) or self._search_text in fold(name)
            case "SUBJECT":
                return self._search_text in fold(subject)
        return True


def _passed_dmarc(headers: Sequence[str], verifier: str, address: str) -> bool:
    """Only the topmost header in the verifier's name counts: a sender can write the ones below (RFC 8601, 7.1)."""
    for header in headers:
        text, balanced = _without_asides(header.lower())
        server, *results = (clause.split() for clause in text.split(";"))
        if server[:1] == [verifier.strip().lower()]:
            domain = address.rpartition("@")[2].lower()
            verdicts = [result for result in results if result and result[0].startswith("dmarc=")]
            return bool(balanced and domain and verdicts) and all(
                verdict[0] == "dmarc=pass" and f"header.from={domain}" in verdict for verdict in verdicts
            )
    return False


def _without_asides(header: str) -> tuple[str, bool]:
    """Drops comments, which nest, and quoted strings: both repeat what the sender wrote. And whether all closed."""
    kept, depth, quoting = [], 0, False
    for piece in _PIECE.findall(header):
        if piece == '"' and not depth:
            quoting = not quoting
        elif piece in "()" and not quoting:
            depth += 1 if piece == "(" else -1
            kept.append(" ")
            if depth < 0:
                break
        elif not (depth or quoting):
            kept.append(piece)
    return "".join(kept), not (depth or quoting)
