"""The three kinds of error, named for the reaction each asks for.

A message gives the subject, the fault and the next step. It never holds a secret, a mail body or a cell's value.
"""


class MailferryError(Exception):
    """An error whose message is fit to show a person."""


class ConfigError(MailferryError):
    """Nothing will work until a person changes the set-up."""


class Outage(MailferryError):
    """A service is away. Retry for as long as it takes; no email is to blame."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BadEmail(MailferryError):
    """This email cannot be imported as it is: dead-letter it.

    `code` is stable, for programs and logs. `reason` may name attachments and headings, so it is stored, not logged.
    """

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason

    def __str__(self) -> str:
        return self.reason
