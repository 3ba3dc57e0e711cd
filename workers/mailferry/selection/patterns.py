"""Wildcard patterns: the whole value must match, `*` is the only wildcard, and case is ignored."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

# `*@shop.example*` is customary for "anyone at this domain"; its last star is there for the closing bracket.
_STAR_AFTER_DOMAIN = re.compile(r"(@[^@<>\s]*\.[^@<>\s*]*[^@<>\s*.])\*+$")


def fold(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())


@cache
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Tests a value against any of the patterns. No pattern, or only blank ones, match everything."""
    expressions = [_expression(fold(pattern.strip())) for pattern in patterns if pattern.strip()]
    fullmatch = re.compile("|".join(expressions) or ".*", re.DOTALL).fullmatch
    return lambda value: fullmatch(fold(value)) is not None


def _expression(pattern: str) -> str:
    first, *rest = map(re.escape, pattern.split("*"))
    if not rest:
        return first
    # Atomic groups take each piece at its first place, so a long subject cannot cause backtracking.
    return first + "".join(f"(?>.*?{piece})" for piece in rest[:-1]) + f".*{rest[-1]}"


@cache
def sender_matcher(patterns: tuple[str, ...]) -> Callable[[str, str], bool]:
    """Tests a sender's display name and address. What a name says never satisfies a pattern's address part."""
    tests = [_sender_test(pattern.strip()) for pattern in patterns if pattern.strip()]
    return lambda name, address: not tests or any(test(name, address) for test in tests)


def _sender_test(pattern: str) -> Callable[[str, str], bool]:
    if "@" in pattern and "<" not in pattern:
        bare = matcher((_STAR_AFTER_DOMAIN.sub(r"\1", pattern),))
        return lambda _name, address: bare(address)
    whole = matcher((pattern,))
    _, bracket, inside = pattern.rpartition("<")
    own_address = matcher((_STAR_AFTER_DOMAIN.sub(r"\1", inside.partition(">")[0]),) if bracket else ())
    return lambda name, address: (
        own_address(address) and (whole(f'"{name}" <{address}>') or (not name and whole(address)))
    )
