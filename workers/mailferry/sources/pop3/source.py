"""A reader's POP3 mailbox. The ledger's memory of UIDLs is all that tells new mail from old."""

import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

from mailferry.config.readers import OnSuccess, Reader
from mailferry.errors import ConfigError
from mailferry.sources.intake import Intake, Screen, arrival_time, batches, keep_without_blocking, skip
from mailferry.sources.pop3.account import Entry, Maildrop, Pop3Account
from mailferry.sources.pop3.reuse import Recogniser, on_server
from mailferry.sources.source import Action, Previewed, from_the_beginning
from mailferry.store.arrivals import Arrival
from mailferry.store.database import Database
from mailferry.store.readers import Start

log = logging.getLogger(__name__)

_IDLE_SESSION = 5
"""Seconds that a session which is in nobody's way may wait for room. Logging in again lists the whole mailbox."""
_HEADERS_AT_ONCE = 500

Judged = dict[Entry, tuple[Arrival, str | None]]


class Pop3Source:
    def __init__(
        self, name: str, reader: Reader, account: Pop3Account, database: Database | None, *, acknowledger_logs_in: bool
    ) -> None:
        self._reader = reader
        self._account = account
        self._patience = 0 if acknowledger_logs_in else _IDLE_SESSION
        self._largest = reader.limits.email_size
        self._recogniser = database and Recogniser(database, name, self._largest)
        self._told_apart: dict[str, list[object]] = {}
        """How each doubtful UIDL looked when it was last downloaded."""
        self._withheld: set[str] = set()
        """Doubtful UIDLs of a poll that could not download them all. They have no row to wait in."""

    async def starting_point(self, start: Literal["now", "beginning"] | None = None) -> Start:
        return from_the_beginning(self._reader, start)

    async def poll(self, intake: Intake) -> None:
        async with self._account.maildrop() as maildrop:
            entries = maildrop.entries
            listed = {entry.uidl for entry in entries}
            waiting = {uidl: uidl if uidl in listed else on_server(uidl) for uidl in await intake.waiting()}
            await intake.give_up_on([uidl for uidl, there in waiting.items() if there not in listed])
            known = await intake.known(list(listed))
            old = [entry for entry in entries if entry.uidl in known]
            suspects = await self._recogniser.suspects(maildrop, old) if self._recogniser else {}
            # Only their content tells these apart, so they are downloaded even if the UIDL is known.
            doubtful = maildrop.ambiguous | {entry.uidl for entry in suspects} | (self._withheld & listed)
            doubtful |= {there for uidl, there in waiting.items() if uidl != there}
            looks: dict[str, list[object]] = {uidl: [intake.scan.epoch, intake.scan.filters] for uidl in doubtful}
            for entry in entries:
                if entry.uidl in doubtful:
                    looks[entry.uidl] += entry, suspects.get(entry)
            known -= {uidl for uidl in doubtful if waiting or looks[uidl] != self._told_apart.get(uidl)}
            new = [entry for entry in entries if entry.uidl not in known]
            complete = True
            for batch in batches(new, lambda entry: entry.size, intake.batch_size):
                complete &= await self._take(maildrop, intake, batch, doubtful)
            self._told_apart, self._withheld = (looks, set()) if complete else ({}, doubtful)

    async def watch(self, wake: Callable[[], None]) -> None:
        """POP3 announces nothing."""

    async def apply(self, action: Action, uidvalidity: int | None, uidls: Sequence[str]) -> bool:
        if isinstance(action, OnSuccess) and action.delete:
            async with self._account.maildrop() as maildrop:
                # With one of two gone, a repeat of this very action would take the other for it.
                if ambiguous := maildrop.ambiguous.intersection(uidls):
                    fault = f'server "{self._account.name}": it gave {len(ambiguous)} UIDL(s) to several emails each'
                    if not self._account.allowance.acknowledges:
                        raise ConfigError(f"{fault}. Nothing was deleted: use a mail program for those.")
                    log.warning("%s, so those are imported but not deleted.", fault)
                twins = maildrop.ambiguous
                entries = [entry for entry in maildrop.entries if entry.uidl not in twins]
                if self._recogniser:
                    await maildrop.delete(await self._recogniser.still_there(maildrop, entries, uidls))
                else:  # a person has named them, by the UIDLs that they have now
                    named = set(uidls)
                    await maildrop.delete([entry for entry in entries if entry.uidl in named])
        return True

    async def preview(self) -> AsyncIterator[Previewed]:
        since = datetime.now(UTC) - timedelta(seconds=self._reader.preview_window)
        async with self._account.maildrop() as maildrop:
            async for judged in self._survey(maildrop):
                recent = [entry for entry, (email, _) in judged.items() if email.arrived_at >= since]
                for batch in batches(recent, lambda entry: entry.size, _HEADERS_AT_ONCE):
                    replies = await maildrop.download([each for each in batch if _wanted(*judged[each])], self._largest)
                    for entry in batch:
                        reply = replies.get(entry)
                        content = reply.body if reply and reply.size <= self._largest else None
                        yield Previewed(judged[entry][0], None, judged[entry][1], content)

    async def listing(self) -> AsyncIterator[Previewed]:
        async with self._account.maildrop() as maildrop:
            found = [each async for judged in self._survey(maildrop) for each in judged.values()]
        for email, rejected_by in found:  # the session is over, as the caller may well go on to delete
            yield Previewed(email, None, rejected_by, None)

    async def check(self, passed: Callable[[str], None]) -> None:
        async with self._account.maildrop(passed) as maildrop:
            passed(f"list the mailbox, which holds {len(maildrop.entries)} email(s)")

    async def _take(self, maildrop: Maildrop, intake: Intake, batch: list[Entry], doubtful: set[str]) -> bool:
        """False if the server withheld an email."""
        began, screen = time.time_ns(), intake.screen
        early = [e for e in batch if e.size > self._largest or (screen.can_reject and e.uidl not in doubtful)]
        judged = {entry: _judge(screen, entry, header) for entry, header in (await maildrop.headers(early)).items()}
        for entry in batch:
            if entry.size > self._largest and entry not in judged:
                judged[entry] = _judge(screen, entry, b"")[0], None
        wanted = [entry for entry in batch if entry not in judged or _wanted(*judged[entry])]
        room = len(wanted), sum(entry.size for entry in wanted)
        if not await intake.wait_for_room(*room, self._patience):
            await maildrop.leave()  # room is made by the acknowledger, whom a locked maildrop would keep out
            await intake.wait_for_room(*room)
        allowed = await self._account.allowance.spend([entry.size for entry in wanted])
        cut = batch.index(wanted[allowed]) if allowed < len(wanted) else len(batch)
        replies = await maildrop.download(wanted[:allowed], self._largest)
        received = sum(reply.size for reply in replies.values() if reply)
        await self._account.allowance.correct(received - sum(entry.size for entry in wanted[:allowed]))
        arrivals, complete = [], True
        for entry in batch[:cut]:
            if reply := replies.get(entry):
                described = judged.get(entry) if reply.size <= self._largest else None
                email, rejected_by = described or _judge(screen, entry._replace(size=reply.size), reply.body)
                if reply.size <= self._largest and (not rejected_by or entry.uidl in doubtful):
                    await keep_without_blocking(email, reply.body)
            elif entry in replies:
                complete = False
                if entry.uidl in doubtful:
                    continue  # with no content it has no name of its own to wait under
                email, rejected_by = judged.get(entry) or (_judge(screen, entry, b"")[0], None)
                email.reason = "the server lists the email but does not hand it over"
            elif entry in judged and not _wanted(*judged[entry]):
                email, rejected_by = judged[entry]
            else:
                continue  # it has vanished
            if rejected_by:
                skip(email, rejected_by)
                email.original = None
            arrivals.append(email)
        await intake.admit(await intake.unseen(arrivals), began=began)
        return (cut == len(batch) or await self._take(maildrop, intake, batch[cut:], doubtful)) and complete

    async def _survey(self, maildrop: Maildrop) -> AsyncIterator[Judged]:
        screen, entries = Screen(self._reader), maildrop.entries
        for start in range(0, len(entries), _HEADERS_AT_ONCE):
            stretch = entries[start : start + _HEADERS_AT_ONCE]
            headers = await maildrop.headers(stretch)
            judged = {entry: _judge(screen, entry, header) for entry, header in headers.items()}
            for entry in stretch:
                if entry not in judged and (reply := (await maildrop.download([entry], 0)).get(entry)):
                    judged[entry] = _judge(screen, entry, reply.body)
            yield judged


def _judge(screen: Screen, entry: Entry, header: bytes) -> tuple[Arrival, str | None]:
    return screen(entry.uidl, header, entry.size, arrival_time(header))


def _wanted(email: Arrival, rejected_by: str | None) -> bool:
    return not (rejected_by or email.failure)
