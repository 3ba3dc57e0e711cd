"""What other systems put on a queue instead of a raw email, and the reply they get."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]*$")]
HeaderName = Annotated[str, Field(pattern=r"^[!-9;-~]+$")]


class _Contract(BaseModel):
    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, hide_input_in_errors=True, val_json_bytes="base64",
        ser_json_bytes="base64", defer_build=True,
    )  # fmt: skip


class EnvelopeAttachment(_Contract):
    filename: str = Field(min_length=1)
    content: bytes
    """In base64, on one line."""
    content_type: str = Field("application/octet-stream", pattern=r"^[A-Za-z0-9.+_-]+/[A-Za-z0-9.+_-]+$")
    charset: str | None = Field(None, pattern=r"^[A-Za-z0-9.:_-]+$")
    """The text's encoding, if the producer knows it."""


class Envelope(_Contract):
    """An email, for a producer that would rather not write MIME."""

    version: Literal[1] = 1
    sender: Line = Field(alias="from", min_length=1)
    """`orders@shop.example` or `"Web Orders" <orders@shop.example>`."""
    to: list[Line] = []
    cc: list[Line] = []
    subject: str = ""
    date: AwareDatetime | None = None
    message_id: Line | None = None
    """The Message-ID header. The email's identity is the AMQP message id, not this."""
    headers: dict[HeaderName, Line] = {}
    """Further headers. Those that describe the MIME structure are ignored."""
    text: str | None = None
    """The body as plain text."""
    html: str | None = None
    """The body as HTML."""
    attachments: list[EnvelopeAttachment] = []


class Outcome(_Contract):
    """Sent, at least once, to the `reply_to` queue of a message that has one."""

    version: Literal[1] = 1
    outcome: Literal["acknowledged", "skipped", "failed"]
    reader: str
    uidl: str
    """The records' `EML.Uidl`."""
    message_id: str | None
    """As the producer gave it."""
    correlation_id: str | None
    """As the producer gave it."""
    code: str | None = None
    """Why it failed; stable, for programs."""
    reason: str | None = None
    """Why it failed or was skipped, for people."""
