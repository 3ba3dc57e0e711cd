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
_COMMENT_OR_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"|\((?:[^()\\]|\\.)*\)')


def filters_digest(reader: Reader) -> str:
    """Changes when a reader might want mail that it passed over before."""
    return hashlib.sha256(reader.model_dump_json(include=_FILTERS, exclude_defaults=True).encode()).hexdigest()[:16]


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
        if self._search_key and not self._found(address, subject, read):
            return "search"
        if self.verifier and not _passed_dmarc(authentication_results, self.verifier, address):
            return "dmarc_verified_by"
        return None

    def _found(self, address: str, subject: str, read: bool) -> bool:
        match self._search_key:
            case "SEEN" | "UNSEEN":
                return read == (self._search_key == "SEEN")
            case "FROM":
                return self._search_text in fold(address)
            case "SUBJECT":
                return self._search_text in fold(subject)
        return True


def _passed_dmarc(headers: Sequence[str], verifier: str, address: str) -> bool:
    """Only the topmost header in the verifier's name counts: a sender can write the ones below (RFC 8601, 7.1)."""
    for header in headers:
        removed = 1
        while removed:  # comments nest, and both they and quoted strings repeat what the sender wrote
            header, removed = _COMMENT_OR_QUOTED.subn(" ", header[:10_000])
        server, *results = (clause.split() for clause in header.lower().split(";"))
        if server[:1] == [verifier.lower()]:
            domain = address.rpartition("@")[2].lower()
            verdicts = [result for result in results if result and result[0].startswith("dmarc=")]
            return bool(verdicts) and all(
                verdict[0] == "dmarc=pass" and f"header.from={domain}" in verdict for verdict in verdicts
            )
    return False
