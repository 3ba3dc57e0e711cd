"""Rewrites this folder from the models in mailferry.contracts: python contracts/generate.py"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID, uuid5

import msgspec
from pydantic import BaseModel

from mailferry.broker.topology import CONSUMING_STAGES, EVENTS_EXCHANGE, dead_letter_queue, work_queue
from mailferry.contracts import events
from mailferry.contracts.delivery import Confirmation, RecordsMessage
from mailferry.contracts.envelope import Envelope, Outcome
from mailferry.contracts.records import EmailRef, EmlFields, ParsedEmail, Table, read_state
from mailferry.contracts.rows import encode_rows

FOLDER = Path(__file__).parent


def examples() -> dict[str, events.Event | BaseModel]:
    """One message of each contract, by the contract's name."""
    at = datetime(2026, 3, 11, 9, 30, tzinfo=UTC)
    email = {"id": 812, "import_id": "0c6f5a52-4f0e-4c57-9a3b-6d1f2e8b7a10", "dispatch": 1}
    bad_email = {"id": 813, "import_id": "7d2b9c14-83a6-4b0d-b5e2-19c4f0a6d3e8", "dispatch": 1}
    key = f"{uuid5(UUID(email['import_id']), 'amqp:orders')}:1-1"
    sender, to, subject = '"Web Orders" <orders@shop.example>', "intake@example.com", "Orders, Monday"
    header = f"From: {sender}\r\nTo: {to}\r\nSubject: {subject}\r\n"
    eml = EmlFields("4711", read_state("orders", 1709, "4711"), header, sender, to, "", subject, "See attached.")
    rows = encode_rows([("00417", "12"), ("00418", None)])
    table = Table("orders.csv", ("order", "quantity"), rows, 2, {"quantity": "integer"}, encoding="utf-8")
    summary = events.Summary([events.FileSummary("orders.csv", "utf-8", 2)], [])
    all_events = (
        events.EmailMatched(reader="orders", emails=[EmailRef(**email)]),
        events.RecordsParsed(
            reader="orders",
            parsed_at=at + timedelta(seconds=1),
            emails=[ParsedEmail(**email, arrived_at=at, eml=eml, tables=[table], notes=[])],
            by_reference=[],
        ),
        events.RecordsWritten(
            reader="orders",
            parsed_at=at + timedelta(seconds=1),
            written_at=at + timedelta(seconds=2),
            writers=["postgres:orders"],
            emails=[events.WrittenEmail(**email, records=2, summary=summary)],
        ),
        events.EmailAcknowledged(
            reader="orders",
            position=4711,
            emails=[events.AcknowledgedEmail(**email, uidl="4711", message_id="<a1@shop.example>", records=2)],
        ),
        events.EmailFailed(
            reader="orders",
            emails=[
                events.FailedEmail(
                    **bad_email,
                    uidl="4712",
                    message_id="<a2@shop.example>",
                    stage="parser",
                    code="bad_row",
                    reason='"orders.csv": row 3, column "quantity": the field "quantity" expected a whole number.',
                    written_by=[],
                )
            ],
        ),
    )
    return {event.type: event for event in all_events} | {
        "records": RecordsMessage(
            idempotency_key=key,
            reader="orders",
            import_id=email["import_id"],
            arrived_at=at,
            first_record=1,
            total_records=1,
            last=True,
            records=[{"order": "00417", "quantity": 12, "EML.Uidl": "4711", "EML.Attachment": "orders.csv"}],
        ),
        "confirmation": Confirmation(idempotency_key=key, result={"ok": True}),
        "envelope": Envelope.model_validate(
            {
                "from": sender,
                "to": [to],
                "subject": subject,
                "date": at,
                "text": "See attached.",
                "attachments": [{"filename": "orders.csv", "content": b"order,quantity\n00417,12\n"}],
            }
        ),
        "outcome": Outcome(outcome="acknowledged", reader="orders", uidl="m-1", message_id="m-1", correlation_id="c-1"),
    }


@dataclass(frozen=True)
class Channel:
    name: str
    address: str | None
    """None when the configuration or a message names it."""
    description: str
    messages: tuple[str, ...]
    actions: tuple[str, ...]
    """What mailferry does there."""
    binding: dict[str, object] | None = None


def channels() -> list[Channel]:
    def queue(name: str, address: str, description: str, *messages: str) -> Channel:
        binding = {"is": "queue", "queue": {"name": address, "durable": True}}
        return Channel(name, address, description, messages, ("send", "receive"), binding)

    work = dict(zip(CONSUMING_STAGES, ("email.matched", "records.parsed", "records.written"), strict=True))
    exchange = {"is": "routingKey", "exchange": {"name": EVENTS_EXCHANGE, "type": "topic", "durable": True}}
    return [
        *(queue(stage, work_queue(stage), f"Private: work for the {stage}.", event) for stage, event in work.items()),
        *(
            queue(f"{stage}.dead", dead_letter_queue(stage), "Private: failures to record.", "email.failed", event)
            for stage, event in work.items()
        ),
        *(
            Channel(event, event, "For other systems: bind a queue of your own.", (event,), ("send",), exchange)
            for event in ("email.acknowledged", "email.failed")
        ),
        Channel("records", None, "An amqp writer's queue or exchange, or a webhook's URL.", ("records",), ("send",)),
        Channel("confirmation", None, "The records' reply_to, or the HTTP reply.", ("confirmation",), ("receive",)),
        Channel("envelope", None, "An amqp server's queue, which takes raw emails too.", ("envelope",), ("receive",)),
        Channel("outcome", None, "The reply_to of a message on an amqp server's queue.", ("outcome",), ("send",)),
    ]


def asyncapi(payloads: dict[str, object]) -> dict[str, object]:
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "mailferry", "version": "1", "description": "See docs/events.md."},
        "defaultContentType": "application/json",
        "channels": {
            channel.name: {
                "address": channel.address,
                "description": channel.description,
                "messages": {name: {"$ref": f"#/components/messages/{name}"} for name in channel.messages},
                **({"bindings": {"amqp": channel.binding}} if channel.binding else {}),
            }
            for channel in channels()
        },
        "operations": {
            f"{action}.{channel.name}": {"action": action, "channel": {"$ref": f"#/channels/{channel.name}"}}
            for channel in channels()
            for action in channel.actions
        },
        "components": {
            "messages": {
                name: {"name": name, "payload": {"$ref": f"schemas/{name}.json"}, "examples": [{"payload": payload}]}
                for name, payload in payloads.items()
            }
        },
    }


def _described(example: events.Event | BaseModel) -> tuple[dict[str, object], object]:
    """Its schema, and itself as JSON values."""
    if isinstance(example, BaseModel):
        return example.model_json_schema(), example.model_dump(mode="json", by_alias=True)
    parts = msgspec.json.schema(type(example))["$defs"]
    return parts.pop(type(example).__name__) | {"$defs": parts}, json.loads(example.to_json())


def files() -> dict[str, str]:
    """By path within this folder."""
    documents, payloads = {}, {}
    for name, example in examples().items():
        schema, payloads[name] = _described(example)
        documents[f"schemas/{name}.json"] = {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
        documents[f"examples/{name}.json"] = payloads[name]
    documents["asyncapi.json"] = asyncapi(payloads)
    return {path: json.dumps(document, indent=2) + "\n" for path, document in documents.items()}


if __name__ == "__main__":
    generated = files()
    for stale in FOLDER.rglob("*.json"):
        stale.unlink()
    for path, text in generated.items():
        (FOLDER / path).parent.mkdir(exist_ok=True)
        (FOLDER / path).write_text(text)
