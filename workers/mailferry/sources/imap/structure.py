"""The types and names of an email's parts, from its BODYSTRUCTURE (RFC 3501, section 7.4.2)."""

from typing import Any

from mailferry.extract.headers import part_name


def leaves(structure: Any) -> list[tuple[str, str]] | None:
    """Each leaf's content type and file name, or None if the server's description cannot be trusted."""
    found: list[tuple[str, str]] = []
    try:
        _collect(structure, found)
    except (AttributeError, IndexError, RecursionError, TypeError, ValueError):
        return None
    return found


def _collect(part: list[Any], found: list[tuple[str, str]]) -> None:
    if type(part[0]) is list:
        for child in part:
            if type(child) is not list:
                break
            _collect(child, found)
        return
    content_type = (part[0] + b"/" + part[1]).lower().decode()
    if content_type == "message/rfc822":
        found.append((content_type, ""))  # it could hold anything, so its own name does not matter
        return
    parameters = part[2] or []
    # Without extension data there is no disposition, and so perhaps no name: the IndexError is meant.
    disposition = part[9 if content_type.startswith("text/") else 8]
    if disposition is not None:
        _, named = disposition  # some servers send a bare string, which fails here or below
        parameters = parameters + (named or [])
    pairs = iter(parameters)
    names = {key: value for name, value in zip(pairs, pairs, strict=True) if b"name" in (key := name.lower())}
    found.append((content_type, part_name(names) if names else ""))
