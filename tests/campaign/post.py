"""The mail server as its users see it: what was delivered under which UID, and what has become of it."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tests.campaign.mail import Email, Feed
from tests.services.mailbox import Mailbox


@dataclass(frozen=True)
class Inbox:
    """Email numbers, at one moment."""

    delivered: set[int]
    present: set[int]
    touched: set[int]
    """Read, flagged as deleted or gone, and not by the campaign's own hand."""


class Post:
    def __init__(self, mailboxes: Mapping[Feed, Mailbox]) -> None:
        self.turn = threading.RLock()
        """Held while the server is down, so that no delivery has an unknown outcome."""
        self.mailboxes = mailboxes
        self.expunged: set[int] = set()
        self.emails: dict[int, Email] = {}
        self.uidvalidity = {feed: mailbox.uidvalidity() for feed, mailbox in mailboxes.items()}
        self._numberings: dict[tuple[Feed, int], dict[int, int]] = {each: {} for each in self.uidvalidity.items()}

    def numbering(self, feed: Feed, uidvalidity: int | None = None) -> dict[int, int]:
        """The number of the email that has, or had, each UID."""
        with self.turn:
            return dict(self._numberings[feed, uidvalidity or self.uidvalidity[feed]])

    def deliver(self, emails: Sequence[Email]) -> None:
        with self.turn:
            for feed, mailbox in self.mailboxes.items():
                if own := [email for email in emails if email.feed is feed]:
                    uids = mailbox.deliver_many(email.raw() for email in own)
                    numbers = [email.number for email in own]
                    self._numberings[feed, self.uidvalidity[feed]].update(zip(uids, numbers, strict=True))
                    self.emails.update(zip(numbers, own, strict=True))

    def expunge_newest(self, feed: Feed, count: int) -> int:
        """Takes good emails that are not yet dealt with. Returns how many."""
        with self.turn, self.mailboxes[feed].client("INBOX") as client:
            numbering = self.numbering(feed)
            uids = [uid for uid in client.search("UNSEEN") if self.emails[numbering[uid]].good][-2 * count :: 2]
            if uids:
                self.expunged.update(numbering[uid] for uid in uids)
                client.delete_messages(uids)
                client.uid_expunge(uids)
            return len(uids)

    def renumber(self, feed: Feed) -> None:
        with self.turn:
            numbering = self.numbering(feed)
            moves = self.mailboxes[feed].renumber()
            self.uidvalidity[feed] = self.mailboxes[feed].uidvalidity()
            self._numberings[feed, self.uidvalidity[feed]] = {new: numbering[old] for old, new in moves.items()}

    def inbox(self, feed: Feed) -> Inbox:
        with self.turn, self.mailboxes[feed].client("INBOX", readonly=True) as client:
            numbering = self.numbering(feed)
            present = {numbering[uid] for uid in client.search("ALL")}
            untouched = {numbering[uid] for uid in client.search("UNSEEN UNDELETED")}
            delivered = {number for number, email in self.emails.items() if email.feed is feed}
            return Inbox(delivered, present, delivered - untouched - self.expunged)

    def filed(self, feed: Feed, folder: str) -> set[int]:
        with self.turn, self.mailboxes[feed].client(folder, readonly=True) as client:
            found = client.fetch(client.search("ALL"), ["BODY.PEEK[HEADER.FIELDS (SUBJECT)]"])
        return {int(items[b"BODY[HEADER.FIELDS (SUBJECT)]"].split()[-1]) for items in found.values()}
