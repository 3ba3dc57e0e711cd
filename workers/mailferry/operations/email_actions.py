"""Marks, moves or deletes the emails that a person names. The ledger and the position are left as they are."""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from mailferry.config.configuration import Configuration
from mailferry.config.readers import OnSuccess
from mailferry.errors import ConfigError, MailferryError
from mailferry.extract.addresses import NOBODY, mailboxes
from mailferry.operations.ledger import Ledger
from mailferry.operations.mailboxes import opened_source
from mailferry.selection.patterns import matcher, sender_matcher
from mailferry.sources.imap.source import ImapSource
from mailferry.sources.source import Previewed
from mailferry.store.arrivals import Arrival
from mailferry.store.read_states import issued_elsewhere

_TOKEN = re.compile(r"(.+):(\d{1,10}):(\d{1,10})", re.ASCII)


class ForeignToken(MailferryError):
    code = "foreign_token"


@dataclass(frozen=True)
class Choice:
    """Tokens and UIDLs add up. The filters narrow them, or alone choose from the whole folder."""

    reader: str | None
    tokens: Sequence[str]
    uidls: Sequence[str]
    senders: tuple[str, ...]
    subjects: tuple[str, ...]


@dataclass(frozen=True)
class Found:
    reader: str
    uidvalidity: int | None
    emails: list[Arrival]
    missing: list[str]
    """Named, but no longer in the mailbox."""


async def find(ledger: Ledger, choice: Choice, action: OnSuccess) -> Found:
    """Refuses whatever `carry_out` would, so that a dry run can be trusted."""
    if not all(map(str.strip, (*choice.uidls, *choice.senders, *choice.subjects))):
        raise ConfigError("a blank --uidl, --from or --subject would choose every email. To mean that, give '*'.")
    if not (choice.tokens or choice.uidls or choice.senders or choice.subjects):
        raise ConfigError("no email is chosen. Give EML.ReadState tokens, --uidl, --from or --subject.")
    configuration, tokens = await ledger.configuration(), _read(choice.tokens)
    name = _reader(configuration, choice.reader or next((reader for reader, _ in tokens), None))
    protocol = configuration.servers[configuration.reader(name).server].protocol
    if protocol != "imap" and (protocol != "pop3" or tokens or not action.delete):
        can = "only be deleted, by --uidl or filters" if protocol == "pop3" else "not be changed by this command"
        raise ConfigError(f'reader "{name}": its server is {protocol}, where emails can {can}.')
    named = {uidl.strip() for uidl in choice.uidls}
    async with opened_source(configuration, name) as source:
        if isinstance(source, ImapSource):
            uidvalidity = await source.rehearse(action)
            await _check_tokens(ledger, configuration, name, uidvalidity, tokens)
            uids = {*map(_uid, named), *(uid for uids in tokens.values() for uid in uids)}
            named, listing = set(map(str, uids)), source.listing(list(uids) or None)
        else:
            uidvalidity, listing = None, source.listing()
        emails, present = await _chosen(listing, named, choice)
    return Found(name, uidvalidity, emails, sorted(named - present))


async def carry_out(ledger: Ledger, found: Found, action: OnSuccess) -> None:
    async with opened_source(await ledger.configuration(), found.reader) as source:
        if not await source.apply(action, found.uidvalidity, [email.uidl for email in found.emails]):
            raise MailferryError(f'reader "{found.reader}": its folder has just been renumbered. Nothing was changed.')


def _read(tokens: Sequence[str]) -> dict[tuple[str, int], list[int]]:
    uids = defaultdict(list)
    for token in tokens:
        if not (parts := _TOKEN.fullmatch(token.strip())):
            raise ConfigError(
                f'"{token}" is not an EML.ReadState token, such as orders:1700000000:42. '
                "For an EML.Uidl use --uidl, and for a reader --reader."
            )
        uids[parts[1], int(parts[2])].append(_uid(parts[3]))
    return uids


def _uid(text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,10}", text) and 0 < int(text) < 2**32):
        raise ConfigError(f'"{text}" is not a UID. On IMAP, EML.Uidl is a number from 1 up.')
    return int(text)


def _reader(configuration: Configuration, name: str | None) -> str:
    if name is None and len(configuration.readers) != 1:
        raise ConfigError(f"say whose mailbox is meant with --reader. Readers: {', '.join(configuration.readers)}.")
    return name or next(iter(configuration.readers))


async def _check_tokens(
    ledger: Ledger, configuration: Configuration, name: str, uidvalidity: int, tokens: dict[tuple[str, int], list[int]]
) -> None:
    here = configuration.mailbox(name)
    for (issuer, numbering), uids in tokens.items():
        configuration.reader(issuer)
        uid, there = await issued_elsewhere(ledger.database, issuer, here, numbering, uids) or (
            uids[0],
            configuration.mailbox(issuer),
        )
        token = f"token {issuer}:{numbering}:{uid}"
        if there != here:
            raise ForeignToken(f'{token} belongs to {there}, and reader "{name}" reads {here}. Nothing was changed.')
        if numbering != uidvalidity:
            raise ForeignToken(
                f"{token} belongs to another numbering: the folder's UIDVALIDITY is {uidvalidity}. "
                "Nothing was changed. Choose the email by --from and --subject instead."
            )


async def _chosen(listing: AsyncIterator[Previewed], named: set[str], choice: Choice) -> tuple[list[Arrival], set[str]]:
    """The emails to act on, and the UIDLs of all that were listed."""
    sender, subject = sender_matcher(choice.senders), matcher(choice.subjects)
    emails, present = [], set()
    async for each in listing:
        email = each.email
        present.add(email.uidl)
        name, address, _ = next(iter(mailboxes(email.sender)), NOBODY)
        if (not named or email.uidl in named) and sender(name, address) and subject(email.subject):
            emails.append(email)
    return emails, present
