import asyncio
import base64
import itertools
import random
import secrets
from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import urlsplit

import pytest

from mailferry.errors import ConfigError, Outage
from mailferry.store import database as databases
from mailferry.store.database import Database
from mailferry.writers.postgres import stalls
from tests.integration.writers.samples import USUAL_EML, email, table
from tests.services.proxy import Proxy

ORDERS = {"type": "postgres", "table": "orders"}
BARE = ORDERS | {"exclude": "EML.*"}
UPSERT = BARE | {"mode": "upsert", "key": "sku"}


async def rows(database, query="SELECT * FROM orders ORDER BY 1"):
    return [tuple(row) for row in await database.fetch(query)]


async def columns(database):
    query = "SELECT attname FROM pg_attribute WHERE attrelid = 'orders'::regclass AND attnum > 0 ORDER BY attnum"
    return [name for (name,) in await rows(database, query)]


def codes(refused):
    return {number: error.code for number, error in refused.items()}


async def test_a_new_table_has_the_records_names_and_declared_types(writer, ledger):
    types = {"n": "integer", "d": "decimal", "day": "date", "at": "datetime", "z": "datetime", "b": "boolean"}
    cells = ["007", "-3", "1.234", "2016-03-11", "2016-03-11T09:30:00", "2016-03-11T09:30:00+01:00", "true", "AP8="]
    sent = table(['Order "Id"', *types, "raw"], cells, ["", *[None] * 7], types=types | {"raw": "binary"})
    assert await writer(ORDERS).write([email(1, sent)]) == {}
    assert await columns(ledger) == [*sent.columns, *USUAL_EML]
    empty, full = await rows(ledger)
    moments = date(2016, 3, 11), datetime.fromisoformat(cells[4]), datetime(2016, 3, 11, 8, 30, tzinfo=UTC)
    assert full[:10] == ("007", -3, Decimal("1.234"), *moments, True, b"\0\xff", "1", "orders:7:1")
    assert empty[:8] == ("", *[None] * 7)


async def test_large_cells_and_many_rows_arrive_whole(writer, ledger):
    content = random.Random(1).randbytes(1_500_000)
    cells = [[str(n), base64.b64encode(content if n == 7 else b"x").decode()] for n in range(20_000)]
    assert await writer(ORDERS).write([email(1, table("n,raw", *cells, types={"n": "integer", "raw": "binary"}))]) == {}
    assert await rows(ledger, "SELECT count(*), sum(n) FROM orders") == [(20_000, sum(range(20_000)))]
    assert await rows(ledger, "SELECT n, raw FROM orders WHERE raw <> 'x'") == [(7, content)]


async def test_long_and_reserved_headings_keep_their_own_columns_in_any_order(writer, ledger):
    names = ["é" * 40 + " one", "é" * 40 + " two", "x" * 70, "xmin", "Name", "name"]
    emails = [email(1, table(names, "abcdef")), email(2, table(names[::-1], "fedcba"))]
    assert await writer(BARE).write(emails) == {}
    assert await rows(ledger) == [tuple("abcdef")] * 2
    assert (await columns(ledger))[2] == "x" * 63


@pytest.mark.parametrize(
    ("reading", "refused", "expected"),
    [
        ({}, {3: "new_column", 4: "missing_column"}, [("1", "x"), ("2", "y"), ("5", None)]),
        ({"new_columns": "ignore"}, {4: "missing_column"}, [("1", "x"), ("2", "y"), ("3", "z"), ("5", None)]),
        (
            {"new_columns": "add", "missing_columns": "empty"},
            {},
            [("1", "x", None), ("2", "y", None), ("3", "z", "!"), ("4", None, None), ("5", None, None)],
        ),
    ],
)
async def test_later_files_are_compared_with_the_table(writer, ledger, reading, refused, expected):
    files = [
        table("a,b", "1x"),
        table("B,A", "y2"),
        table("a,b,c", "3z!"),
        table("a", "4"),
        table("a", "5", sparse=True),
    ]
    assert codes(await writer(BARE, **reading).write([email(n, t) for n, t in enumerate(files, 1)])) == refused
    assert await rows(ledger) == expected


async def test_a_refused_email_neither_creates_the_table_nor_adds_to_it(writer, ledger):
    emails = [
        email(1, table("sku,junk", "1x", "1y")),
        email(2, table("sku", "2")),
        email(3, table("sku,more", "3x", "3y")),
    ]
    assert codes(await writer(UPSERT, new_columns="add").write(emails)) == {1: "repeated_key", 3: "repeated_key"}
    assert await columns(ledger) == ["sku"]


async def test_the_earliest_email_shapes_the_table_even_when_it_is_slow(writer, ledger):
    asked = asyncio.Event()

    async def first_is_in_flight(email_id):
        assert email_id == 2
        asked.set()
        raise Outage("an earlier email is in flight")

    later = asyncio.create_task(writer(BARE, first_is_in_flight).write([email(2, table("odd", "2"))]))
    await asked.wait()
    await writer(BARE).write([email(1, table("a", "1"))])
    assert codes(await later) == {2: "new_column"}


async def test_an_existing_table_keeps_its_own_columns_and_changes_are_noticed(writer, ledger):
    await ledger.execute("""CREATE TABLE orders (id serial, qty integer, twice int GENERATED ALWAYS AS (qty * 2) STORED,
                            state text DEFAULT 'new', "eml.subject" text, "EML.Body" text)""")
    opened = writer(ORDERS | {"table": "Orders"})
    assert await opened.write([email(1, table("Qty", "4", [""]))]) == {}
    assert await rows(ledger) == [(1, 4, 8, "new", "Orders", None), (2, None, None, "new", "Orders", None)]
    await ledger.execute("ALTER TABLE orders ADD day date")
    assert codes(await opened.write([email(2, table("Qty", "4"))])) == {2: "missing_column"}
    await ledger.execute("DROP TABLE orders")
    assert await opened.write([email(1, table("Qty", "4")), email(2, table("Other", "5"))]) == {}
    assert await rows(ledger, 'SELECT "Other" FROM "Orders"') == [("5",)]


@pytest.mark.parametrize(
    ("column", "stored", "refused"),
    [
        ("integer", {" 12 ": "12", "-3": "-3", "12.00": "12"}, ["1.9", "1.000", "1,234", "0x1F", "1_000", "9" * 12]),
        ("numeric", {"1.50": "1.50", "0.123": "0.123", "1234.567": "1234.567"}, ["1.234", "1,234", "NaN", "12,5"]),
        ("numeric(6,2)", {"1.5": "1.50", "1.2300": "1.23"}, ["0.005", "1e-3", "123456"]),
        ("float8", {"1e3": "1000"}, ["1.234", "Infinity"]),
        (
            "date",
            {"2024-02-01": "2024-02-01", "1 Feb 2024": "2024-02-01", "2024/2/1": "2024-02-01"},
            ["01/02/2024", "01-02-03", "today", "2024-02-01T10:00:00", "2024-02-30"],
        ),
        ("timestamp", {"2024-02-01T10:00": "2024-02-01 10:00:00"}, ["2024-02-01T10:00+02:00", "1/2/2024 10:00", "now"]),
        ("boolean NOT NULL", {"yes": "true"}, ["perhaps", " "]),
        ("varchar(3)", {"abc": "abc"}, ["abcdefg"]),
        ("amount", {"1.5": "1.50"}, ["1.5555", "-71"]),
    ],
)
async def test_postgres_is_never_left_to_guess(writer, ledger, column, stored, refused):
    await ledger.execute(
        f"CREATE DOMAIN amount numeric(6,2) CHECK (VALUE > 0); CREATE TABLE orders (n int, v {column})"
    )
    good = next(iter(stored)) if "numeric" not in column else "1"
    emails = [email(n, table("n,v", [str(n), cell])) for n, cell in enumerate(stored)]
    emails += [email(n, table("n,v", [str(n), good], [str(n), cell])) for n, cell in enumerate(refused, 100)]
    errors = await writer(ORDERS).write(emails)
    assert await rows(ledger, "SELECT v::text FROM orders ORDER BY n") == [(value,) for value in stored.values()]
    for number, cell in enumerate(refused, 100):
        assert errors[number].reason.startswith('attachment "orders.csv", data row 2, column "v": ')
        assert cell == " " or cell not in errors[number].reason


async def test_a_point_is_decimal_when_the_same_column_proves_it(writer, ledger):
    await ledger.execute("CREATE TABLE orders (kg numeric)")
    assert await writer(ORDERS).write([email(1, table("kg", ["1.234"], ["12.5"]))]) == {}
    assert await rows(ledger) == [(Decimal("1.234"),), (Decimal("12.5"),)]


@pytest.mark.parametrize("timing", ["", "DEFERRABLE INITIALLY DEFERRED"])
async def test_a_constraint_refuses_only_the_guilty_email(writer, ledger, timing):
    await ledger.execute(f"CREATE TABLE orders (id text UNIQUE {timing})")
    emails = [email(n, table("id", [f"a{n}"], ["secret" if n in (3, 12) else f"b{n}"])) for n in range(20)]
    refused = await writer(ORDERS).write(emails)
    assert codes(refused) == {12: "constraint_violated"}
    assert "orders_id_key" in refused[12].reason
    assert "secret" not in refused[12].reason
    assert len(await rows(ledger)) == 38


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (UPSERT, [("a", "x", "3"), ("b", "x", "1"), ("c", "y", "2")]),
        (BARE | {"mode": "replace", "scope": "shop"}, [("a", "x", "3"), ("c", "y", "2")]),
        (BARE | {"mode": "replace"}, [("a", "x", "3")]),
    ],
)
async def test_the_newest_email_wins_in_any_order(writer, ledger, options, expected):
    lists = [["ax1", "bx1", "cy1"], ["ax2", "cy2"], ["ax3"]]
    numbers = itertools.count(1)
    for order, together in [*((order, False) for order in itertools.permutations(range(3))), ((2, 0, 1), True)]:
        await ledger.execute("DROP TABLE IF EXISTS orders")
        emails = [email(next(numbers), table("sku,shop,price", *lists[at]), arrived=at) for at in order]
        for batch in [emails] if together else [[one] for one in emails]:
            assert await writer(options).write(batch) == {}
        assert await rows(ledger) == expected, order


async def test_replace_keeps_all_files_of_the_newest_email(writer, ledger):
    opened = writer(BARE | {"mode": "replace"})
    await opened.write([email(1, table("a,b", "0x"))])
    await opened.write([email(2, table("a,b", "1x")), email(3, table("a,b", "2x"), table("b,a", "y3")), email(4)])
    assert await rows(ledger) == [("2", "x"), ("3", "y")]


async def test_every_upsert_is_planned_for_its_own_rows(writer, ledger):
    opened = writer(UPSERT)
    for number in range(1, 9):
        assert await opened.write([email(number, table("sku", *([str(sku)] for sku in range(1000))))]) == {}
    plans = "SELECT custom_plans, generic_plans FROM pg_prepared_statements WHERE statement LIKE 'WITH latest%'"
    assert await rows(ledger, plans) == [(8, 0)]


async def test_upsert_needs_no_index_and_leaves_other_columns_alone(writer, ledger):
    await ledger.execute("CREATE TABLE orders (sku numeric, price text, note text DEFAULT 'new')")
    await ledger.execute("INSERT INTO orders VALUES (1, 'old', 'mine')")
    emails = [
        email(5, table("sku,price", ["1.0", "a"], ["1", "b"], ["2", "c"])),
        email(6, table("sku,price", ["", "d"])),
    ]
    opened = writer(UPSERT | {"repeated_keys": "last"})
    assert codes(await opened.write(emails)) == {6: "missing_key"}
    assert await opened.write([email(4, table("sku,price", ["1.00", "late"]))]) == {}
    assert await rows(ledger) == [(1, "b", "mine"), (2, "c", "new")]


async def test_another_database_needs_rights_on_one_schema_only(writer, postgres_url):
    user, target = f"clerk_{secrets.token_hex(4)}", Database(postgres_url)
    await target.execute(f"CREATE SCHEMA sales; CREATE USER {user} PASSWORD 'hush'")
    try:
        with Proxy.before(postgres_url) as proxy:
            url = f"postgresql://{user}:hush@{proxy.host}:{proxy.port}{urlsplit(postgres_url).path}"
            opened, sent = writer(UPSERT | {"table": "sales.orders", "url": url}), [email(1, table("sku", "1"))]
            with pytest.raises(Outage, match="lacks USAGE on schema sales and CREATE"):
                await opened.check()
            with pytest.raises(Outage, match="permission denied"):
                await opened.write(sent)
            await target.execute(f"GRANT USAGE, CREATE ON SCHEMA sales TO {user}")
            await opened.check()
            proxy.refuse()
            with pytest.raises(Outage, match=r'writer "postgres:sales\.orders"') as outage:
                await opened.write(sent)
            assert "hush" not in str(outage.value)
            proxy.restore()
            assert await asyncio.gather(opened.write(sent), opened.write(sent)) == [{}, {}]
            await opened.check()
            assert await rows(target, "TABLE sales.orders") == [("1",)]
            assert await target.value("SELECT count(*) FROM sales.mailferry_receipts") == 1
    finally:
        await target.execute(f"DROP OWNED BY {user}; DROP USER {user}")
        await target.close()


async def test_a_server_without_tls_is_refused_when_tls_is_asked_for(writer, ledger):
    with pytest.raises(Outage, match="sslmode=disable"):
        await writer(ORDERS | {"url": ledger.url + "?sslmode=require"}).check()


async def test_a_table_named_like_one_of_the_ledgers_is_another_table(writer, ledger):
    assert await writer(BARE | {"table": "emails"}).write([email(1, table("a", "1"))]) == {}
    assert await rows(ledger, "TABLE public.emails") == [("1",)]


async def test_check_finds_a_key_that_the_table_lacks(writer, ledger):
    await ledger.execute("CREATE TABLE orders (id text)")
    with pytest.raises(ConfigError, match='no column "sku"'):
        await writer(UPSERT).check()


async def test_a_writer_suspended_inside_copy_does_not_hold_its_email_for_ever(writer, ledger, monkeypatch):
    monkeypatch.setattr(databases, "_BEGIN_LIMITS", "SET LOCAL lock_timeout = '300ms'")
    monkeypatch.setattr(stalls, "SILENCE", 0.1)
    await ledger.execute("CREATE TABLE orders (a text)")
    opened, sent = writer(BARE), [email(1, table("a", "1"))]
    copying, woken = asyncio.Event(), asyncio.Event()

    async def suspended(*_):
        yield b"1\n"
        copying.set()
        await woken.wait()

    with monkeypatch.context() as patch:
        patch.setattr("mailferry.writers.postgres.copying._stream", suspended)
        first = asyncio.create_task(opened.write(sent))
        await copying.wait()
    with pytest.raises(Outage, match="lock timeout"):
        await opened.write(sent)
    assert await opened.write(sent) == {}
    woken.set()
    with pytest.raises(Outage):
        await first
    assert await rows(ledger) == [("1",)]
