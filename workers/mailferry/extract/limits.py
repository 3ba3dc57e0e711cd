"""What one email may still unpack."""

from msgspec import Struct

from mailferry.config.reading import Limits
from mailferry.errors import BadEmail


def over_limit(limit: str, fault: str, *, settable: bool = True) -> BadEmail:
    step = f"If that is expected, raise limits.{limit} and replay it." if settable else "Ask the sender for it again."
    return BadEmail(f"limit_{limit}", f"the email is past a limit: {fault}. {step}")


class Allowance(Struct):
    """Shared by all of an email's containers, so that many small bombs count as one large one."""

    limits: Limits
    members: int = 0
    unpacked: int = 0

    @property
    def bytes_left(self) -> int:
        return self.limits.unpacked_size - self.unpacked

    def count_members(self, count: int) -> None:
        self.members += count
        if self.members > self.limits.members:
            raise over_limit("members", f"it holds more than {self.limits.members:,} files")

    def count_bytes(self, size: int) -> None:
        self.unpacked += size
        if self.bytes_left < 0:
            raise over_limit("unpacked_size", f"it unpacks to more than {self.limits.unpacked_size:,} bytes")

    def check_depth(self, depth: int) -> None:
        if depth > self.limits.nesting:
            raise over_limit("nesting", f"its archives and forwards lie more than {self.limits.nesting} deep")
