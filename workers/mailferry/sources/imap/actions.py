"""Marks, moves and deletes emails in the selected folder."""

from collections.abc import Sequence

from mailferry.sources.imap.connection import ImapConnection
from mailferry.sources.imap.syntax import quoted, uid_sets


async def _run_for(connection: ImapConnection, command: str, uids: Sequence[int], *arguments: str) -> None:
    for uid_set in uid_sets(uids):
        if (await connection.attempt(command, uid_set, *arguments)).status != "OK":
            # Some servers refuse the whole command when one of its emails has just been expunged.
            await connection.run("NOOP")
            for remaining in uid_sets(await connection.search(f"UID {uid_set}")):
                await connection.run(command, remaining, *arguments)


async def mark_read(connection: ImapConnection, uids: Sequence[int]) -> None:
    await _run_for(connection, "UID STORE", uids, "+FLAGS.SILENT", r"(\Seen)")


async def move(connection: ImapConnection, uids: Sequence[int], folder: str) -> None:
    if "MOVE" in connection.capabilities:
        await _run_for(connection, "UID MOVE", uids, quoted(folder))
    else:
        # An email flagged as deleted was copied by an earlier attempt.
        await _run_for(connection, "UID COPY", await connection.search_among(uids, "UNDELETED"), quoted(folder))
        await expunge(connection, uids)


async def expunge(connection: ImapConnection, uids: Sequence[int]) -> None:
    """Without UIDPLUS the emails are only flagged: a plain EXPUNGE would also purge what other people flagged."""
    await _run_for(connection, "UID STORE", uids, "+FLAGS.SILENT", r"(\Deleted)")
    if "UIDPLUS" in connection.capabilities:
        await _run_for(connection, "UID EXPUNGE", uids)
