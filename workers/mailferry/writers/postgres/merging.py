"""Upsert and replace. Rows pass through a temporary table, and only a key's newest email changes it."""

from collections.abc import Sequence
from itertools import groupby

from mailferry.config.writers import PostgresOptions
from mailferry.errors import BadEmail
from mailferry.store.database import Connection, quote
from mailferry.writers.feed import listed, origin, pair, place
from mailferry.writers.postgres.copying import Part, Plan, copy, time_allowed
from mailferry.writers.postgres.target import Column, Target

_INCOMING = "pg_temp.mailferry_incoming"
_PARTS = "pg_temp.mailferry_parts"
_WINNERS = "pg_temp.mailferry_winners"
_PART = "EML.mailferry part"
_S_PART, _S_ROW = f"s.{quote(_PART)}", 's."EML.mailferry row"'
# Equal values must give equal digests.
_CANONICAL = {"numeric": "trim_scale({})", "citext": "lower({})", "timestamptz": "({} AT TIME ZONE 'UTC')"}


def _winning_rows(condition: str = "true") -> str:
    """OFFSET 0 has this join made first. After one with the target, misjudged as tiny, it would be each to each."""
    return f"(SELECT s.* FROM {_INCOMING} s JOIN {_WINNERS} w ON w.row = {_S_ROW} WHERE {condition} OFFSET 0) s"


def key_columns(options: PostgresOptions, part: Part) -> list[str]:
    """The target's columns for `key` or `scope`."""
    wanted = options.key or options.scope
    found = pair(wanted, part.plan.fields)
    if absent := [name for name in wanted if name not in found]:
        raise BadEmail(
            "missing_key",
            f"{origin(part.table)}: the writer's {'key' if options.key else 'scope'} needs {listed(absent)}, "
            "which must be in the file, among the writer's fields and in the table.",
        )
    return [part.plan.columns[part.plan.fields.index(found[name])] for name in wanted]


class Merge:
    """One batch. The caller holds the target's merge lock, so no other writer changes its rows or versions."""

    def __init__(
        self,
        connection: Connection,
        target: Target,
        columns: Sequence[Column],
        options: PostgresOptions,
        parts: Sequence[Part],
    ) -> None:
        self._connection, self._target, self._options = connection, target, options
        self._parts = sorted(parts, key=lambda part: (part.email.arrived_at, part.email.id))
        self._timeout = time_allowed(parts)
        self._key_names = key_columns(options, parts[0])
        self._key = [quote(name) for name in self._key_names]
        types = {column.name: column.type for column in columns}
        values = [_CANONICAL.get(types[name], "{}").format(f"s.{quote(name)}") for name in sorted(self._key_names)]
        self._digest = f"sha256(convert_to(ROW({', '.join(values)})::text, 'UTF8'))"
        self._same_key = " AND ".join(f"t.{name} = s.{name}" for name in self._key) or "true"
        # Consecutive parts that fill the same columns, as a plan and the range of their numbers.
        self._runs: list[tuple[Plan, int, int]] = []
        for _, run in groupby(enumerate(self._parts), lambda numbered: numbered[1].plan.columns):
            numbers = [number for number, _ in run]
            self._runs.append((self._parts[numbers[0]].plan, numbers[0], numbers[-1]))

    async def run(self) -> None:
        await self._load()
        await self._refuse_empty_keys()
        if self._options.mode == "replace":
            await self._replace()
            return
        if self._options.repeated_keys == "fail":
            await self._refuse_repeated_keys()
        for plan, first, last in self._runs:
            await self._upsert(plan, first, last)

    async def _execute(self, query: str, *arguments: object) -> None:
        await self._connection.execute(query, *arguments, timeout=self._timeout)

    async def _load(self) -> None:
        columns = dict.fromkeys(quote(name) for plan, _, _ in self._runs for name in plan.columns)
        # From a statement's sixth use Postgres may plan without its arguments, expect few rows, and join each to each.
        # It does so too if the target was empty when last analysed, unless it may not keep a copy to read again.
        await self._execute(f"""
            SET LOCAL plan_cache_mode = force_custom_plan;
            SET LOCAL enable_material = off;
            CREATE TEMP TABLE {_INCOMING} ON COMMIT DROP AS
                SELECT {", ".join(columns)}, 0 AS {quote(_PART)} FROM {self._target.sql} WITH NO DATA;
            ALTER TABLE {_INCOMING} ADD {_S_ROW[2:]} bigint GENERATED ALWAYS AS IDENTITY (CACHE 1000);
            CREATE TEMP TABLE {_PARTS} (part integer, arrived_at timestamptz, email_id bigint) ON COMMIT DROP""")
        await self._execute(
            f"INSERT INTO {_PARTS} SELECT * FROM unnest($1::integer[], $2::timestamptz[], $3::bigint[])",
            range(len(self._parts)),
            [part.email.arrived_at for part in self._parts],
            [part.email.id for part in self._parts],
        )
        for _, first, last in self._runs:
            await copy(
                self._connection, "pg_temp", "mailferry_incoming", self._parts[first : last + 1], tag=(_PART, first)
            )
        await self._execute(f"ANALYZE {_INCOMING} ({', '.join([*self._key, quote(_PART)])}), {_PARTS}")

    async def _first_row(self, query: str) -> str | None:
        """Where the row is whose number the query gives, counting through all parts."""
        if (row := await self._connection.fetchval(query, timeout=self._timeout)) is None:
            return None
        for part in self._parts:
            if row <= part.table.count:
                break
            row -= part.table.count
        return place(part.table, row)

    async def _refuse_empty_keys(self) -> None:
        if not self._key:
            return
        empty = " OR ".join(f"s.{name} IS NULL" for name in self._key)
        if self._options.key:
            empty += f" OR concat({', '.join(self._key)}) = ''"
        if where := await self._first_row(f"SELECT min({_S_ROW}) FROM {_INCOMING} s WHERE {empty}"):
            raise BadEmail(
                "missing_key", f"{where}: {listed(self._key_names)} must not be empty. Ask for a corrected file."
            )

    async def _refuse_repeated_keys(self) -> None:
        if (
            where := await self._first_row(f"""
                SELECT min(repeat) FROM (
                    SELECT max({_S_ROW}) AS repeat FROM {_INCOMING} s JOIN {_PARTS} p ON p.part = {_S_PART}
                    GROUP BY p.email_id, {", ".join(f"s.{name}" for name in self._key)} HAVING count(*) > 1) repeats""")
        ):
            raise BadEmail(
                "repeated_key",
                f"{where}: an earlier row of this email has the same {listed(self._key_names)}. "
                'Add a field to the writer\'s key, or set its repeated_keys to "last".',
            )

    async def _choose_winners(self, first: int, last: int) -> None:
        """Finds each key's last row, and whether its email is as new as any that has written the key before."""
        keys = ", ".join(f"s.{name}" for name in self._key) or "true::boolean"
        await self._execute(f"""
            DROP TABLE IF EXISTS {_WINNERS};
            CREATE TEMP TABLE {_WINNERS} (row bigint, digest bytea, email_id bigint, newest boolean) ON COMMIT DROP""")
        await self._execute(
            f"""WITH latest AS (
                    SELECT max({_S_ROW}) AS row, max({_S_PART}) AS part, {self._digest} AS digest
                    FROM {_INCOMING} s WHERE {_S_PART} BETWEEN $2 AND $3 GROUP BY {keys}),
                won AS (
                    INSERT INTO {self._target.versions} AS v
                    SELECT $1::text::regclass, digest, arrived_at, email_id FROM latest JOIN {_PARTS} USING (part)
                    ON CONFLICT (target, key) DO UPDATE
                    SET arrived_at = excluded.arrived_at, email_id = excluded.email_id
                    WHERE (excluded.arrived_at, excluded.email_id) >= (v.arrived_at, v.email_id) RETURNING key)
                INSERT INTO {_WINNERS} SELECT row, digest, email_id, won.key IS NOT NULL
                FROM latest JOIN {_PARTS} USING (part) LEFT JOIN won ON won.key = digest""",
            self._target.sql,
            first,
            last,
        )
        await self._execute(f"ANALYZE {_WINNERS} (row, email_id, newest)")

    def _insert(self, plan: Plan) -> str:
        names = [quote(name) for name in plan.columns]
        return (
            f"INSERT INTO {self._target.sql} ({', '.join(names)}) OVERRIDING SYSTEM VALUE "
            f"SELECT {', '.join(f's.{name}' for name in names)}"
        )

    async def _upsert(self, plan: Plan, first: int, last: int) -> None:
        await self._choose_winners(first, last)
        if changes := [f"{name} = s.{name}" for name in map(quote, plan.columns) if name not in self._key]:
            await self._execute(f"""
                UPDATE {self._target.sql} t SET {", ".join(changes)}
                FROM {_winning_rows("w.newest")} WHERE {self._same_key}""")
        # An older email still fills a gap, as when the table was emptied for a replay.
        await self._execute(f"""
            {self._insert(plan)} FROM {_winning_rows()}
            WHERE NOT EXISTS (SELECT FROM {self._target.sql} t WHERE {self._same_key}) ORDER BY {_S_ROW}""")

    async def _replace(self) -> None:
        await self._choose_winners(0, len(self._parts))
        await self._execute(f"""
            DELETE FROM {self._target.sql} t USING {_winning_rows("w.newest")} WHERE {self._same_key};
            DELETE FROM {_WINNERS} w USING {_INCOMING} s
            WHERE w.row = {_S_ROW} AND EXISTS (SELECT FROM {self._target.sql} t WHERE {self._same_key})""")
        for plan, first, last in self._runs:
            await self._execute(f"""
                {self._insert(plan)} FROM {_INCOMING} s JOIN {_PARTS} p ON p.part = {_S_PART}
                JOIN {_WINNERS} w ON w.email_id = p.email_id AND w.digest = {self._digest}
                WHERE p.part BETWEEN {first} AND {last} ORDER BY {_S_ROW}""")
