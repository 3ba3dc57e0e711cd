"""Builds well-formed emails."""

import mimetypes
from collections.abc import Mapping
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid


def make_email(
    *,
    sender: str = "orders@shop.example",
    subject: str = "Orders",
    attachments: Mapping[str, bytes] | None = None,
    body: str | None = "See attached.",
    html: str | None = None,
    to: str = "intake@example.com",
    cc: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> bytes:
    """Attachments keep their exact bytes and declare no charset. `body=None` with `html` gives HTML alone."""
    email = EmailMessage(policy=SMTP)
    usual = {"From": sender, "To": to, "Cc": cc, "Subject": subject}
    unique = {"Date": formatdate(usegmt=True), "Message-ID": make_msgid(domain="shop.example")}
    for name, value in {**usual, **unique, **(headers or {})}.items():
        if value is not None:
            email[name] = value
    if body is not None:
        email.set_content(body)
    if html is not None:
        (email.set_content if body is None else email.add_alternative)(html, subtype="html")
    for name, content in (attachments or {}).items():
        media_type, compression = mimetypes.guess_type(name)
        if media_type is None or compression or media_type.startswith("message/"):
            media_type = "application/octet-stream"
        maintype, subtype = media_type.split("/")
        email.add_attachment(content, maintype=maintype, subtype=subtype, filename=name)
    return email.as_bytes()
