"""What all workers share about a mail account: its connections, its pauses and its daily bytes."""

from mailferry.store.database import Database


async def take_slot(database: Database, account: str, worker: str, slots: list[int]) -> int | None:
    """The first of these connection slots that no other live worker has, or None."""
    slot: int | None = await database.value(
        """
        INSERT INTO mailferry.connection_slots AS held (account, slot, worker)
        SELECT $1, wanted.slot, $2 FROM unnest($3::int[]) WITH ORDINALITY AS wanted (slot, place)
        WHERE NOT EXISTS (
            SELECT FROM mailferry.connection_slots JOIN mailferry.workers ON id = worker
            WHERE account = $1 AND slot = wanted.slot AND worker <> $2 AND alive_until > now())
        ORDER BY place LIMIT 1
        ON CONFLICT (account, slot) DO UPDATE SET worker = $2
        WHERE held.worker = $2
            OR NOT EXISTS (SELECT FROM mailferry.workers WHERE id = held.worker AND alive_until > now())
        RETURNING slot
        """,
        account, worker, slots,
    )  # fmt: skip
    return slot


async def free_slot(database: Database, account: str, worker: str, slot: int) -> None:
    await database.execute(
        "DELETE FROM mailferry.connection_slots WHERE (account, worker, slot) = ($1, $2, $3)", account, worker, slot
    )


async def pause(database: Database, account: str, seconds: float) -> None:
    await database.execute(
        """
        INSERT INTO mailferry.accounts AS account (name, paused_until) VALUES ($1, now() + make_interval(secs => $2))
        ON CONFLICT (name) DO UPDATE SET paused_until = greatest(account.paused_until, excluded.paused_until)
        """,
        account, seconds,
    )  # fmt: skip


async def hush(database: Database, account: str, seconds: float) -> None:
    """Zero ends it."""
    await database.execute(
        """
        INSERT INTO mailferry.accounts (name, hushed_until) VALUES ($1, now() + make_interval(secs => $2))
        ON CONFLICT (name) DO UPDATE SET hushed_until = excluded.hushed_until
        """,
        account, seconds,
    )  # fmt: skip


async def pauses(database: Database, account: str) -> tuple[float, bool]:
    """The seconds left of a pause that the server asked for, and whether the account is hushed."""
    rows = await database.fetch(
        """
        SELECT greatest(extract(epoch FROM paused_until - now())::float8, 0), (hushed_until > now()) IS TRUE
        FROM mailferry.accounts WHERE name = $1
        """,
        account,
    )
    return (rows[0][0], rows[0][1]) if rows else (0, False)


async def has_rival(database: Database, worker: str) -> bool:
    """Whether another worker may want the same slots. Pollers of the same readers never share an account."""
    found: bool = await database.value(
        """
        SELECT EXISTS (
            SELECT FROM mailferry.workers AS own JOIN mailferry.workers AS other USING (role)
            WHERE own.id = $1 AND other.id <> own.id AND other.alive_until > now()
                AND (role = 'acknowledger' OR other.readers <> own.readers))
        """,
        worker,
    )
    return found


async def correct_bytes(database: Database, account: str, difference: int) -> None:
    await database.execute(
        "UPDATE mailferry.accounts SET bytes_today = greatest(bytes_today + $2, 0) WHERE name = $1", account, difference
    )


async def spend_bytes(database: Database, account: str, sizes: list[int], budget: int) -> int:
    """Charges as many of these downloads, in order, as today's budget allows; a day's first always fits."""
    async with database.transaction() as connection:
        spent: int = await connection.fetchval(
            """
            INSERT INTO mailferry.accounts AS account (name, day) VALUES ($1, (now() AT TIME ZONE 'UTC')::date)
            ON CONFLICT (name) DO UPDATE SET day = excluded.day,
                bytes_today = CASE WHEN account.day = excluded.day THEN account.bytes_today ELSE 0 END
            RETURNING bytes_today
            """,
            account,
        )
        allowed = 0
        while allowed < len(sizes) and (not spent or spent + sizes[allowed] <= budget):
            spent += sizes[allowed]
            allowed += 1
        await connection.execute("UPDATE mailferry.accounts SET bytes_today = $2 WHERE name = $1", account, spent)
    return allowed
