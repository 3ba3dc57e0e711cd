"""A reader: which mail to take, how to read it, where its records go and what then happens to it."""

import re
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from mailferry.config.reading import Reading
from mailferry.config.values import Duration, Options, Patterns, SenderPatterns, Size, as_date
from mailferry.config.writers import WriterOptions

_SEARCH = re.compile(r"(?i)UNSEEN|SEEN|SINCE +\d{4}-\d\d-\d\d|(FROM|SUBJECT) +\S.*")


def _start(value: object) -> object:
    if value in (None, "now", "beginning"):
        return value
    return as_date(value, '"now", "beginning" or a date such as 2026-01-31')


def _delete(value: object) -> object:
    if value not in (True, False, "permanently"):
        raise ValueError('expected true, false or "permanently"')
    return value


class OnSuccess(Options):
    mark_read: bool = True
    """Flag the email as read. IMAP only."""
    move_to: str | None = Field(None, min_length=1)
    """Move it to this folder. IMAP only."""
    delete: Annotated[bool | Literal["permanently"], BeforeValidator(_delete)] = False
    """On IMAP, `true` moves it to the trash folder and `"permanently"` expunges it."""

    @model_validator(mode="after")
    def _one_destination(self) -> Self:
        if self.move_to and self.delete:
            raise ValueError("an email cannot be both moved and deleted. Keep move_to or delete")
        return self


class OnFailure(Options):
    move_to: str | None = Field(None, min_length=1)
    """Move a failed email to this folder. Moving it back offers it again. IMAP only."""


class Reader(Reading):
    server: str
    """The name of a server."""
    folder: Annotated[str, BeforeValidator(lambda name: name or "INBOX")] = "INBOX"
    """In any case, with `/` between levels. IMAP only."""
    sender: SenderPatterns = Field((), alias="from")
    """Senders to accept: a pattern or a list. Blank means all."""
    subject: Patterns = ()
    """Subjects to accept: a pattern or a list. Blank means all."""
    start: Annotated[Literal["now", "beginning"] | date | None, BeforeValidator(_start)] = None
    """Where the first run begins: `"now"` (unless a date filter is set), `"beginning"` or a date. IMAP only."""
    since: Annotated[date, BeforeValidator(lambda value: as_date(value))] | None = None
    """Take only mail that arrived on or after this date. Wins over `since_days`."""
    since_days: int | None = Field(None, gt=0, le=36500)
    """Take only mail that arrived on or after the date this many days ago."""
    only_unread: bool = False
    """Pass over mail that has been read by the time it is first seen. IMAP only."""
    search: str | None = None
    """One of `UNSEEN`, `SEEN`, `FROM text`, `SUBJECT text`, `SINCE 2026-01-31`. IMAP only."""
    server_search: bool = False
    """Have the server narrow by sender and subject first. Quicker, but some servers miss matches. IMAP only."""
    dmarc_verified_by: str | None = None
    """Take only mail with a DMARC pass in the Authentication-Results header of this receiving server."""
    window_open: bool = True
    """`false` fetches nothing until it is `true` again."""
    preview_window: Duration = 3 * 86400
    """How far back `mailferry preview` looks."""
    poll_interval: Duration = Field(60, gt=0)
    """Time between polls. IDLE wakes the poller sooner."""
    batch_size: int = Field(500, gt=0)
    """The most emails in one message. A backlog drains without waiting between batches."""
    max_open_emails: int = Field(10_000, gt=0)
    """Stop taking mail while this many emails are in flight."""
    max_open_bytes: Size = 200_000_000
    """Stop taking mail while this much is in flight."""
    fetch_deadline: Duration = 3600
    """How long to wait for an email that the server lists but will not hand over."""
    keep_originals: Duration = 7 * 86400
    """How long an imported email's original is kept, for export and replay."""
    skip_resent_within: Duration | None = None
    """Skip a file identical to one that arrived no longer ago than this."""
    expect_every: Duration | None = None
    """Flag the feed as quiet when no email has matched for this long."""
    create_folders: bool = False
    """Create a missing `move_to` folder, if its parent exists. IMAP only."""
    on_success: OnSuccess = OnSuccess()
    on_failure: OnFailure = OnFailure()
    writers: tuple[WriterOptions, ...] = ()

    @field_validator("search")
    @classmethod
    def _supported_search(cls, search: str | None) -> str | None:
        if not search or not (search := search.strip()):
            return None
        if not _SEARCH.fullmatch(search):
            raise ValueError("expected one of UNSEEN, SEEN, FROM text, SUBJECT text, SINCE 2026-01-31")
        if search.upper().startswith("SINCE"):
            date.fromisoformat(search[-10:])
        return search

    @field_validator("writers")
    @classmethod
    def _distinct_names(cls, writers: tuple[WriterOptions, ...]) -> tuple[WriterOptions, ...]:
        names = [writer.name for writer in writers]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f'two writers are called "{name}". Give one of them its own name = "..."')
        return writers

    @cached_property
    def writer_names(self) -> list[str]:
        return [writer.name for writer in self.writers]

    @property
    def search_terms(self) -> tuple[str, str]:
        key, _, text = (self.search or "").partition(" ")
        return key.upper(), text.strip().strip('"')

    def earliest_date(self) -> date | None:
        """The first arrival date that the date filters admit."""
        earliest = self.since
        if earliest is None and self.since_days:
            earliest = datetime.now(UTC).date() - timedelta(days=self.since_days)
        key, text = self.search_terms
        return max(date.fromisoformat(text), earliest or date.min) if key == "SINCE" else earliest
