"""One poll of a folder: find the new UIDs, then describe, download and admit them, with the three overlapped."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from dataclasses import dataclass
from datetime import date, timedelta

from mailferry.config.readers import Reader
from mailferry.sources.allowance import Allowance
from mailferry.sources.imap.account import MOST_FETCHING
from mailferry.sources.imap.connection import ImapConnection
from mailferry.sources.imap.fetching import Described, Fetcher
from mailferry.sources.imap.syntax import MOST_UIDS, quoted, search_date
from mailferry.sources.in_order import in_order
from mailferry.sources.intake import Intake, batches, keep_without_blocking, skip
from mailferry.store.arrivals import RESTORE_TIME, Arrival, Progress

# A server that delivers in parallel can show a UID before a lower one.
_GAPS_KEPT = 200
_GAP_LIFE = timedelta(minutes=10)

_NEARBY = 0.005  # seconds for a round trip
_WELL_FED = 1000  # open emails, enough to keep the later stages busy during a download


@dataclass(frozen=True)
class Found:
    late: list[int]
    """At or below the scan mark: gaps that have filled, and emails that were waiting."""
    waiting: set[int]
    vanished: list[str]
    new: list[int]
    gaps: list[int]
    highest_uid: int
    nearby: bool
    """Whether the server answers with next to no delay."""


def _since(day: date) -> str:
    """From the day before, as the server's time zone may not be the one it gives arrivals in."""
    return f"SINCE {search_date(max(day, date(1970, 1, 2)) - timedelta(days=1))}"


def search_criteria(reader: Reader) -> str:
    """What the server may rule out for us. The filters are applied again here, so this must only err towards more."""
    criteria = ["UNSEEN"] if reader.only_unread else []
    if earliest := reader.earliest_date():
        criteria.append(_since(earliest))
    for key, patterns in (("FROM", reader.sender), ("SUBJECT", reader.subject)) if reader.server_search else ():
        # Exchange refuses text that is not ASCII, and servers spell a sender's quotes and brackets their own way.
        plain = (
            "".join(each if each.isascii() and each.isprintable() and each not in '"<>' else "*" for each in pattern)
            for pattern in patterns
        )
        texts = [max((piece.strip() for piece in pattern.split("*")), key=len) for pattern in plain]
        if texts and all(texts) and sum(map(len, texts)) < 1000:
            criteria.append("OR " * (len(texts) - 1) + " ".join(f"{key} {quoted(text)}" for text in texts))
    return " ".join(criteria)


async def find(connection: ImapConnection, highest_uid: int, reader: Reader, intake: Intake) -> Found:
    scan, criteria = intake.scan, search_criteria(reader)
    mark = scan.scan_mark or 0
    waiting = sorted(map(int, await intake.waiting()))
    present = await connection.search_among(waiting)
    filled = await connection.search_among(sorted(gap for gap in scan.gaps if gap <= mark), criteria)
    new: list[int] = []
    backlog_end = mark
    if scan.start_date and mark < scan.backlog_uid:  # spares describing years of mail only to pass it over
        backlog_end = min(scan.backlog_uid, highest_uid)
        new = await connection.search_range(mark + 1, backlog_end, f"{criteria} {_since(scan.start_date)}".strip())
    new += await connection.search_range(max(mark, backlog_end) + 1, highest_uid, criteria)
    expired = scan.gaps_at is not None and scan.began_at - scan.gaps_at > _GAP_LIFE
    gaps = set(() if expired else scan.gaps).union(range(max(mark, highest_uid - _GAPS_KEPT) + 1, highest_uid + 1))
    return Found(
        late=sorted({*filled, *(uid for uid in present if uid <= mark)}),
        waiting=set(present),
        vanished=[str(uid) for uid in set(waiting).difference(present)],
        new=new,
        gaps=sorted(gaps.difference(filled, new[-_GAPS_KEPT:]))[-_GAPS_KEPT:],
        highest_uid=max(highest_uid, mark),
        nearby=connection.round_trip < _NEARBY,
    )


@dataclass(frozen=True)
class _Batch:
    emails: list[Described]
    through: int
    began: int


class Scanner:
    def __init__(self, fetcher: Fetcher, allowance: Allowance, intake: Intake, reader: Reader) -> None:
        self._fetcher = fetcher
        self._allowance = allowance
        self._intake = intake
        self._left_alone = set(intake.scan.left_alone)
        self._waiting: set[int] = set()
        self._one_at_a_time: asyncio.Lock | None = None
        self._fed = False
        self._takes_once_read = reader.search_terms[0] == "SEEN"
        self._first_unread = 2**32
        """With `search = "SEEN"` the scan mark stays below this, so that the email is taken once it has been read."""

    async def take(self, found: Found) -> None:
        intake = self._intake
        self._waiting = found.waiting
        self._one_at_a_time = asyncio.Lock() if found.nearby else None
        await intake.give_up_on(found.vanished)
        await self._take(found.late, 1, None)  # singly, as one of them may be why the others had to wait
        await self._take(found.new, MOST_UIDS, found.gaps)
        progress = self._progress(found.highest_uid, found.gaps)
        if (intake.scan.scan_mark, intake.scan.gaps) != (progress.scan_mark, progress.gaps):
            await intake.admit((), progress)

    def _progress(self, through: int, gaps: list[int]) -> Progress:
        mark = max(min(through, self._first_unread - 1), self._intake.scan.scan_mark or 0)
        return Progress(mark, [gap for gap in gaps if gap <= mark])

    async def _take(self, uids: Sequence[int], at_once: int, gaps: list[int] | None) -> None:
        if not uids:
            return
        async with aclosing(in_order(self._batches(uids, at_once), self._download, MOST_FETCHING + 1)) as downloads:
            async for batch, arrivals in downloads:
                progress = None if gaps is None else self._progress(batch.through, gaps)
                await self._intake.admit(arrivals, progress, batch.began)

    async def _batches(self, uids: Sequence[int], at_once: int) -> AsyncGenerator[_Batch]:
        async with aclosing(in_order(self._stretches(uids, at_once), self._describe, MOST_FETCHING)) as descriptions:
            async for stretch in descriptions:
                for emails in batches(stretch.emails, _download_size, self._intake.batch_size):
                    while emails:
                        emails, rest = await self._affordable(emails)
                        await self._intake.make_room([each.email for each in emails if each.wanted])
                        last = emails[-1] is stretch.emails[-1]
                        yield _Batch(emails, stretch.through if last else emails[-1].uid, time.time_ns())
                        emails = rest
                if not stretch.emails:
                    yield stretch

    async def _stretches(self, uids: Sequence[int], at_once: int) -> AsyncGenerator[tuple[list[int], int]]:
        """The UIDs to describe, and the last one passed. Asked in turn, so that the first gets the open connection."""
        for start in range(0, len(uids), at_once):
            stretch = uids[start : start + at_once]
            known = await self._intake.known(list(map(str, stretch)))
            yield [uid for uid in stretch if str(uid) not in known], stretch[-1]

    def _turn(self) -> AbstractAsyncContextManager[None]:
        """Further connections hide a long round trip, or help while the later stages wait. Otherwise they cost.

        On a maildir, each session that is fetching lists the whole folder again every few seconds.
        """
        open_emails = self._intake.open_emails
        self._fed = open_emails >= _WELL_FED or (self._fed and open_emails > 0)
        if self._one_at_a_time and self._fed:
            return self._one_at_a_time
        return nullcontext()

    async def _affordable(self, emails: list[Described]) -> tuple[list[Described], list[Described]]:
        wanted = [place for place, each in enumerate(emails) if each.wanted]
        allowed = await self._allowance.spend([emails[place].email.size for place in wanted])
        cut = wanted[allowed] if allowed < len(wanted) else len(emails)
        return emails[:cut], emails[cut:]

    async def _describe(self, stretch: tuple[list[int], int]) -> _Batch:
        (uids, through), began = stretch, time.time_ns()
        matched = []
        async with self._turn():
            described = await self._fetcher.describe(uids, self._waiting)
        for each in described:
            in_scope = self._in_scope(each)
            if in_scope and each.rejected_by in (None, "attachment"):
                matched.append(each)
            elif each.uid in self._waiting:  # its row would otherwise wait until it became a dead letter
                skip(each.email, each.rejected_by or "start")
                each.wanted = False
                matched.append(each)
            elif in_scope and each.rejected_by == "search" and self._takes_once_read:
                self._first_unread = min(self._first_unread, each.uid)
            # Mail from other senders, or on other subjects, is none of this reader's business and leaves no row.
        return _Batch(matched, through, began)

    def _in_scope(self, described: Described) -> bool:
        """Applies `start`, and after a renumbering the rule for what is considered again."""
        scan, arrived_at = self._intake.scan, described.email.arrived_at
        in_backlog = described.uid <= scan.backlog_uid
        if not in_backlog and not (scan.renumbered_at and scan.began_at < scan.renumbered_at + RESTORE_TIME):
            return True
        if in_backlog and described.read and scan.reconsider_since and arrived_at < scan.reconsider_since:
            return False
        if scan.start_date and arrived_at.date() < scan.start_date:
            return False
        if scan.left_alone_before and arrived_at < scan.left_alone_before:
            return False
        return not self._left_alone or described.fingerprint not in self._left_alone

    async def _download(self, batch: _Batch) -> tuple[_Batch, list[Arrival]]:
        wanted = [each for each in batch.emails if each.wanted]
        async with self._turn():
            contents = await self._fetcher.download([each.uid for each in wanted])
        self._intake.release([each.email for each in wanted if each.uid not in contents])
        charged = sum(each.email.size for each in wanted)
        await self._allowance.correct(sum(map(len, filter(None, contents.values()))) - charged)
        for each in wanted:
            content = contents.get(each.uid)
            each.email.reason = each.withheld(content)
            if content and not each.email.reason:
                await keep_without_blocking(each.email, content)
        return batch, [each.email for each in batch.emails if not each.wanted or each.uid in contents]


def _download_size(described: Described) -> int:
    return described.email.size if described.wanted else 0
