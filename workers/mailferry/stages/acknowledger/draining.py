"""Drains the dead-letter queues into the ledger."""

from collections.abc import Callable
from functools import partial

from mailferry.broker.rabbit import DELIVERY_LIMIT, Delivery
from mailferry.broker.topology import CONSUMING_STAGES, dead_letter_queue
from mailferry.contracts.events import EmailFailed, Stage
from mailferry.errors import Outage
from mailferry.stages.batches import CONTRACTS, suspect
from mailferry.stages.member import Member
from mailferry.stages.patience import complain, patiently
from mailferry.store import dead_letters


async def drain_dead_letters(member: Member, on_recorded: Callable[[], None]) -> None:
    async def on_delivery(stage: Stage, delivery: Delivery) -> bool:
        await patiently(partial(_record, member, stage, delivery))
        on_recorded()
        return True

    for stage in CONSUMING_STAGES:
        await patiently(partial(member.broker.consume, dead_letter_queue(stage), partial(on_delivery, stage), 4))


async def _record(member: Member, stage: Stage, delivery: Delivery) -> None:
    try:
        if "x-death" in delivery.headers:  # RabbitMQ gave up on a whole batch, of which one email at most is to blame
            batch = CONTRACTS[stage].from_json(delivery.body)
            cause = f"the {stage} gave it up, or stopped {DELIVERY_LIMIT + 1} times with it in hand"
            failed = EmailFailed(reader=batch.reader, emails=await suspect(member, stage, batch, cause))
        else:
            failed = EmailFailed.from_json(delivery.body)
        await dead_letters.record(member.database, failed)
    except Outage:
        raise
    except Exception as error:
        complain(error, f"keeping a message for the {stage} as a dead letter")
        await dead_letters.keep_unreadable(member.database, stage, delivery.body)
