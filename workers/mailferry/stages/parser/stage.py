"""Feeds batches to the parsing processes, and sends on what they produce."""

import asyncio
import os

from mailferry.broker.topology import work_queue
from mailferry.contracts.events import EmailMatched
from mailferry.errors import BadEmail
from mailferry.stages.batches import consume, report_failures
from mailferry.stages.member import Member
from mailferry.stages.parser.children import Children, Died
from mailferry.stages.parser.parsing import Job, Output
from mailferry.store import dead_letters, dispatches, parsed
from mailferry.store.dispatches import Original
from mailferry.telemetry import metrics

_MOST_CHILDREN = 8


class Parser:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._width = min(os.process_cpu_count() or 1, _MOST_CHILDREN)
        self._children = Children(self._width)

    async def run(self) -> None:
        try:
            await self._children.warm_up()
            await consume(self._member, EmailMatched, self._parse_batch, prefetch=2 * self._width)
            await asyncio.Future()
        finally:
            await self._member.broker.close()
            await self._children.close()

    async def _parse_batch(self, batch: EmailMatched) -> None:
        await self._parse(batch.reader, await dispatches.originals(self._member.database, batch.emails))

    async def _parse(self, name: str, emails: list[Original], *, suspected: bool = False) -> None:
        reader = self._member.reader(name)
        while emails:
            done = 0
            try:
                async with self._children.working_on(Job(name, reader, [tuple(email) for email in emails])) as outputs:
                    async for output in outputs:
                        await self._send_on(name, output, emails[done : done + output.emails])
                        done += output.emails
                return
            except Died as death:
                culprit = emails.pop(max(death.place, done)) if done < len(emails) else None
                emails = emails[done:]
                if culprit and (suspected or death.out_of_time):
                    await self._fail(name, culprit, death.verdict(reader.limits))
                elif culprit:  # something else may have killed the process, so the email gets a chance alone
                    await self._parse(name, [culprit], suspected=True)

    async def _send_on(self, name: str, output: Output, emails: list[Original]) -> None:
        database = self._member.database
        for email, parcel in output.parcels:
            await parsed.store_parcel(database, email, parcel)
        if output.set_aside or self._member.reader(name).bad_rows == "set_aside":
            await parsed.replace_set_aside(database, [email.id for email in emails], output.set_aside)
        if output.skipped:
            await dispatches.skip(database, name, output.skipped)
            metrics.EMAILS.add(len(output.skipped), {"reader": name, "outcome": "skipped"})
        failures = [dead_letters.failure(email, "parser", error) for email, error in output.failed]
        await report_failures(self._member, name, failures)
        if output.message:
            await self._member.broker.send_json(work_queue("writer"), "records.parsed", output.message)

    async def _fail(self, name: str, email: Original, error: BadEmail) -> None:
        await report_failures(self._member, name, [dead_letters.failure(email.ref, "parser", error)])
