"""Upsert and replace cost no more than their rows, whatever the planner believes about the table."""

import json

import pytest

from mailferry.writers.postgres.merging import Merge
from tests.integration.writers.samples import email, table

ROWS = 2000
FILL = "INSERT INTO orders SELECT generate_series(1, {})"
TARGETS = {
    "large": [FILL.format(200_000), "ALTER TABLE orders ADD PRIMARY KEY (sku)", "ANALYZE orders"],
    "empty when analysed": [FILL.format(100_000), "DELETE FROM orders", "ANALYZE orders"],
}


def mismatches(plan):
    """Pairs of rows that joins compared in vain."""
    own = plan.get("Rows Removed by Join Filter", 0) * plan["Actual Loops"]
    return own + sum(map(mismatches, plan.get("Plans", [])))


@pytest.fixture
def plans(monkeypatch):
    """Of the statements that change rows. EXPLAIN ANALYZE runs them."""
    seen, execute = [], Merge._execute

    async def explained(merge, query, *arguments):
        if query.split()[0] not in ("WITH", "INSERT", "UPDATE", "DELETE"):
            return await execute(merge, query, *arguments)
        for statement in query.split(";"):
            plan = await merge._connection.fetchval(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", *arguments)
            seen.append(json.loads(plan)[0]["Plan"])
        return None

    monkeypatch.setattr(Merge, "_execute", explained)
    return seen


@pytest.mark.parametrize("mode", [{"mode": "upsert", "key": "sku"}, {"mode": "replace", "scope": "sku"}], ids=str)
@pytest.mark.parametrize("target", TARGETS)
async def test_no_row_is_compared_with_every_other(writer, ledger, plans, target, mode):
    for statement in ["CREATE TABLE orders (sku int, note text) WITH (autovacuum_enabled = false)", *TARGETS[target]]:
        await ledger.execute(statement)
    opened = writer({"type": "postgres", "table": "orders", "exclude": "EML.*", **mode})

    for number in (2, 3, 1):  # new keys, then a newer email with them, then a late older one
        rows = ([str(-sku), str(number)] for sku in range(ROWS))
        assert await opened.write([email(number, table("sku,note", *rows))]) == {}

    assert await ledger.value("SELECT count(*) FROM orders WHERE note = '3'") == ROWS
    assert max(map(mismatches, plans)) < ROWS
