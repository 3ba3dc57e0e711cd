"""The three kinds of error, named for the reaction each asks for.

A message gives the subject, the fault and the next step. It never holds a secret, a mail body or a cell's value.
"""

from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    MISCONFIGURED = 2
    OUTAGE = 75


class MailferryError(Exception):
    """An error whose message is fit to show a person. `code` is a stable name for programs."""

    code = "error"
    exit_code = ExitCode.FAILED


class ConfigError(MailferryError):
    """Nothing will work until a person changes the set-up."""

    code = "misconfigured"
    exit_code = ExitCode.MISCONFIGURED


class Outage(MailferryError):
    """A service is away. Retry for as long as it takes; no email is to blame."""

    code = "outage"
    exit_code = ExitCode.OUTAGE

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BadEmail(MailferryError):
    """This email cannot be imported as it is: dead-letter it.

    `reason` may name attachments and headings, so it is stored, and only `code` is logged.
    """

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason

    def __str__(self) -> str:
        return self.reason
