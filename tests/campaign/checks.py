"""What must hold while the campaign runs, and what must hold at its end."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from tests.campaign.destinations import Files, Table, query
from tests.campaign.installation import Installation
from tests.campaign.mail import FAILED, FEEDS, PROCESSED, Feed
from tests.campaign.post import Post

# The one check that asks the ledger about emails: seen from outside, a position that lags looks merely slow.
_POSITIONS = """
    SELECT name, uidvalidity, position, NOT position_stale AND EXISTS (
        SELECT FROM mailferry.emails
        WHERE (reader, epoch) = (name, own.epoch) AND (state = 'acknowledged' OR moved)
            AND uid > position AND uid <= scan_mark AND uid < ALL (
                SELECT uid FROM mailferry.emails
                WHERE (reader, epoch) = (name, own.epoch) AND state IN ('waiting', 'open', 'failed') AND NOT moved))
    FROM mailferry.readers AS own WHERE position IS NOT NULL
"""
_DEAD_LETTERS = """
    SELECT reader, subject FROM mailferry.dead_letters LEFT JOIN mailferry.emails ON emails.id = email_id
"""


class Findings(defaultdict):
    """The instances of each broken promise."""

    def __init__(self) -> None:
        super().__init__(set)

    def note(self, promise: str, where: str, instances: Iterable[object]) -> None:
        if described := {f"{where}: {instance}" for instance in instances}:
            self[promise] |= described


class Checks:
    def __init__(self, site: Installation, post: Post, findings: Findings) -> None:
        self._ledger, self._post, self._findings = site.postgres.url, post, findings
        self._destinations = {
            name: (Table(site.database_url(feed), name), Files(feed, site.file(feed, name)))
            for feed in FEEDS
            for name in feed.readers
        }
        self._stored: dict[str, set[int]] = defaultdict(set)
        self._highest: dict[tuple[str, int], int] = {}
        self.looks = 0
        self.rows = 0
        self.dead_letters = 0

    @property
    def outstanding(self) -> int:
        """Good emails that, at the last look, were delivered and not yet dealt with."""
        with self._post.turn:
            emails = [e for e in self._post.emails.values() if e.good and e.number not in self._post.expunged]
        return sum(any(email.number not in self._stored[name] for name in email.feed.readers) for email in emails)

    def look(self) -> None:
        """Reads effects before their causes, so that whatever happens between two reads cannot raise a false alarm."""
        positions = {name: rest for name, *rest in query(self._ledger, _POSITIONS)}
        for feed in FEEDS:
            inbox, emails = self._post.inbox(feed), self._post.emails
            harmless = {number for number in inbox.touched if emails[number].bad and feed.moves_failures}
            wrong = [number for number in inbox.touched - harmless if not emails[number].good]
            self._findings.note("touched an email that it should leave alone", feed.name, wrong)
            for name in feed.readers:
                self._findings.note("touched before its rows existed", name, self._unstored(name, inbox.touched))
                if name in positions:
                    self._judge_position(feed, name, inbox.present, *positions[name])
        self.looks += 1

    def _judge_position(self, feed: Feed, name: str, present: set[int], validity: int, position: int, lags: bool):
        passed = {number for uid, number in self._post.numbering(feed, validity).items() if uid <= position}
        passed -= self._post.expunged
        unmoved = {number for number in passed & present if self._post.emails[number].bad}
        self._findings.note("position passed an unconfirmed email", name, self._unstored(name, passed) | unmoved)
        if lags:
            self._findings.note("position left behind", name, [position])
        if position < self._highest.get((name, validity), 0):
            self._findings.note("position went back", name, [position])
        self._highest[name, validity] = position

    def _unstored(self, name: str, numbers: set[int]) -> set[int]:
        emails = [email for number in numbers - self._stored[name] if (email := self._post.emails[number]).good]
        if not emails:
            return set()
        lacking = set().union(*(destination.lacking(emails) for destination in self._destinations[name]))
        self._stored[name] |= {email.number for email in emails} - lacking
        return lacking

    def unfinished(self) -> Findings:
        """What more time could still put right."""
        found, post = Findings(), self._post
        letters = self._dead_letters()
        positions = {name: (validity, position) for name, validity, position, _ in query(self._ledger, _POSITIONS)}
        for feed in FEEDS:
            inbox, numbering = post.inbox(feed), post.numbering(feed)
            good = {number for number in inbox.delivered - post.expunged if post.emails[number].good}
            bad = {number for number in inbox.delivered if post.emails[number].bad}
            found.note("good email not acted on", feed.name, good - inbox.touched)
            if "mark_read" not in feed.on_success:
                found.note("good email not acted on", feed.name, good & inbox.present)
            if feed.moves_failures:
                found.note("bad email not moved", feed.name, bad & inbox.present)
            holding = [uid for uid, number in numbering.items() if number in bad and not feed.moves_failures]
            confirmed = [uid for uid, number in numbering.items() if number in good or number in bad]
            due = max((uid for uid in confirmed if not holding or uid < min(holding)), default=0)
            for name in feed.readers:
                found.note("bad email is no dead letter", name, bad - set(letters[name]))
                validity, position = positions.get(name, (None, 0))
                if validity != post.uidvalidity[feed] or position < due:
                    found.note("position left behind", name, [f"{position}, not {due}"])
        left = "SELECT reader, state, reason FROM mailferry.emails WHERE state IN ('open', 'waiting') OR owed"
        found.note("work left in the ledger", "emails", Counter(query(self._ledger, left)).items())
        return found

    def conclude(self) -> None:
        self._findings.update({key: self._findings[key] | value for key, value in self.unfinished().items()})
        letters, post = self._dead_letters(), self._post
        self.dead_letters = sum(map(len, letters.values()))
        for name, numbers in letters.items():
            blameless = [number for number in numbers if number is None or not post.emails[number].bad]
            self._findings.note("dead letter for an email that is not bad", name, blameless)
            self._findings.note("two dead letters", name, [n for n, times in Counter(numbers).items() if times > 1])
        for feed in FEEDS:
            self._count_rows(feed)
            inbox = post.inbox(feed)
            good = {number for number in inbox.delivered - post.expunged if post.emails[number].good}
            bad = {number for number in inbox.delivered if post.emails[number].bad}
            expected = {
                PROCESSED: good if "move_to" in feed.on_success else set(),
                FAILED: bad if feed.moves_failures else set(),
            }
            for folder, numbers in expected.items():
                misfiled = (post.filed(feed, folder) - post.expunged) ^ numbers
                self._findings.note("in the wrong folder", f"{feed.name}/{folder}", misfiled)
            if "mark_read" in feed.on_success:
                self._findings.note("in the wrong folder", f"{feed.name}/INBOX", good - inbox.present)

    def _count_rows(self, feed: Feed) -> None:
        """An email that was expunged in flight may be absent, but only wholly and from all of a reader's writers."""
        good = [email for email in self._post.emails.values() if email.feed is feed and email.good]
        for name in feed.readers:
            stored = {destination.name: Counter(destination.rows()) for destination in self._destinations[name]}
            absent = self._post.expunged - {row[0] for rows in stored.values() for row in rows}
            expected = {row for email in good if email.number not in absent for row in email.rows()}
            for where, rows in stored.items():
                self.rows += rows.total()
                self._findings.note("lost", where, {row[0] for row in expected - rows.keys()})
                self._findings.note("doubled", where, {row[0] for row, times in rows.items() if times > 1})
                self._findings.note("rows of no good email", where, {row[0] for row in rows.keys() - expected})

    def _dead_letters(self) -> dict[str, list[int | None]]:
        letters = defaultdict(list)
        for name, subject in query(self._ledger, _DEAD_LETTERS):
            letters[name].append(subject and int(subject.split()[-1]))
        return letters
