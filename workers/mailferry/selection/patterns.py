"""Wildcard patterns: the whole value must match, `*` is the only wildcard, and case is ignored."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

# `*@shop.example*` is customary for "anyone at this domain"; its last star is there for the closing bracket.
_STAR_AFTER_DOMAIN = re.compile(r"(@[^@<>\s]*\.[^@<>\s*]*[^@<>\s*.])\*+$")
_DOTTED = re.compile(r"\w\.[\w-]+$")
_DOMAIN_ENDS = r'(?![^\s"@<>]{1,255}+>?$)'
_KELVIN = "\u212a"  # the one other letter whose lower case is ASCII


def fold(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())


def _fold_address(text: str) -> str:
    """Case only. Folding further would make `straße.example` pass for `strasse.example`, another domain."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", "".join(each if each == _KELVIN else each.lower() for each in text))


@cache
def matcher(patterns: tuple[str, ...], fold: Callable[[str], str] = fold, guard: str = "") -> Callable[[str], bool]:
    """Tests a value against any of the patterns. No pattern, or only blank ones, match everything."""
    expressions = [_expression(fold(pattern.strip()), guard) for pattern in patterns if pattern.strip()]
    fullmatch = re.compile("|".join(expressions) or ".*", re.DOTALL).fullmatch
    return lambda value: fullmatch(fold(value)) is not None


def _expression(pattern: str, guard: str) -> str:
    """`guard` must hold between a dotted name and the star after it."""
    *starred, last = pattern.split("*")
    if not starred:
        return re.escape(last)
    first, *middle = (re.escape(piece) + (guard if _DOTTED.search(piece) else "") for piece in starred)
    # Atomic groups take each piece at its first place, so a long subject cannot cause backtracking.
    return first + "".join(f"(?>.*?{piece})" for piece in middle) + f".*{re.escape(last)}"


@cache
def sender_matcher(patterns: tuple[str, ...]) -> Callable[[str, str], bool]:
    """Tests a sender's display name and address. What a name says never satisfies a pattern's address part."""
    tests = [_sender_test(pattern.strip()) for pattern in patterns if pattern.strip()]
    return lambda name, address: not tests or any(test(name, address) for test in tests)


def _address_matcher(pattern: str) -> Callable[[str], bool]:
    matches = matcher((_STAR_AFTER_DOMAIN.sub(r"\1", pattern.strip()),), _fold_address)
    # An @ inside a quoted local part, as in "a@shop.example"@evil.test, is not the one that a pattern means.
    return lambda address: matches(address.replace("@", "\0", address.count("@") - 1) if "@" in address else address)


def _sender_test(pattern: str) -> Callable[[str, str], bool]:
    if "<" in pattern:
        whole = matcher((pattern,))
        own_address = _address_matcher(pattern.rpartition("<")[2].partition(">")[0])
        # People write the name with its quotes or without.
        return lambda name, address: (
            own_address(address) and (whole(f'"{name}" <{address}>') or whole(f"{name} <{address}>".lstrip()))
        )
    if "@" in pattern:
        bare = _address_matcher(pattern)
        return lambda _name, address: bare(address)
    anywhere = matcher((pattern,), fold, _DOMAIN_ENDS)
    return lambda name, address: anywhere(f'"{name}" <{address}>') or (not name and anywhere(address))
