"""Starts a worker with one safeguard taken out, to show that the campaign notices: launcher.py SAFEGUARD ARGUMENTS."""

import inspect
import sys


def without_receipts() -> None:
    from mailferry.store import receipts

    async def claim_all(_connection, _table, _writer, import_ids):
        return set(import_ids)

    receipts.claim = claim_all


def without_position_lock() -> None:
    from mailferry.store import settlements

    source = inspect.getsource(settlements)
    # Settling also notes a time in the reader's row, which would lock it just as well.
    for lock, no_lock in {"WHERE name = $1 FOR UPDATE": "WHERE name = $1", "name = $8": "name = $8 AND false"}.items():
        assert source.count(lock) == 1, lock
        source = source.replace(lock, no_lock)
    exec(source, vars(settlements))


SAFEGUARDS = {"receipts": without_receipts, "position-lock": without_position_lock}

if __name__ == "__main__":
    from mailferry.cli import main

    SAFEGUARDS[sys.argv.pop(1)]()
    main()
