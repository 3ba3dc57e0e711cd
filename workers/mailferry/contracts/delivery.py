"""What the amqp and webhook writers send to other systems, and what they accept in answer."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict


class RecordsMessage(BaseModel):
    """Some or all of one email's records. It may arrive more than once, always with the same `idempotency_key`."""

    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)

    type: Literal["records"] = "records"
    version: Literal[1] = 1
    idempotency_key: str
    """The same for every delivery of these records of this import by this writer."""
    reader: str
    import_id: str
    """The same for all messages of one import of an email."""
    arrived_at: datetime
    """When the email arrived. Emails may be delivered out of order: this tells which is newer."""
    first_record: int
    """The number of this message's first record within the email, from 1."""
    total_records: int
    """How many records the email has in all."""
    last: bool
    """Whether this message ends the email."""
    records: list[dict[str, Any]]


class Confirmation(BaseModel):
    """The answer to a RecordsMessage when the writer has a `success_path`, which names one of its other members."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True, defer_build=True)

    idempotency_key: str | None = None
    """The message that is answered. Not needed in an HTTP reply, or when the AMQP `correlation_id` holds it."""
