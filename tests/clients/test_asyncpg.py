import asyncio
import datetime as dt
from decimal import Decimal

import asyncpg
import pytest


def test_a_pool_hands_out_connections_as_they_were_at_their_login() -> None:
    async def main() -> None:
        settings = {"default_transaction_read_only": "on", "tolerance": "0.05"}
        async with asyncpg.create_pool(min_size=1, max_size=1, server_settings=settings) as pool:
            await pool.execute("SET default_transaction_read_only = off; SET tolerance = 0.2")
            assert await pool.fetchval("SHOW tolerance") == "0.05"
            with pytest.raises(asyncpg.ReadOnlySQLTransactionError):
                await pool.execute("DELETE FROM coin")
            async with pool.acquire() as connection:
                assert await connection.fetchval("SELECT pg_backend_pid()") == connection.get_server_pid()

    asyncio.run(main())


def test_writes_arrays_and_binary_copy() -> None:
    moment = dt.datetime(1999, 2, 28, 23, 59, 58, 125000)
    sale = (1, "é", Decimal("-10050.25"), 0.1, True, b"\0\xff", moment.date(), moment.time(), moment)
    sale += (moment.replace(tzinfo=dt.UTC), dt.timedelta(days=-3, seconds=5))
    sales = [sale, (2, *[None] * 10), (3, "", Decimal("0.05"), *sale[3:])]

    async def main() -> None:
        async with asyncpg.create_pool(min_size=2, max_size=2) as pool:
            await pool.execute(
                """CREATE TABLE sale (id INT PRIMARY KEY, name TEXT, price NUMERIC(9, 2), weight FLOAT8, paid BOOLEAN,
                   code BYTEA, day DATE, clock TIME, at TIMESTAMP, zoned TIMESTAMPTZ, span INTERVAL)"""
            )
            assert await pool.copy_records_to_table("sale", records=sales) == "COPY 3"
            await pool.executemany("INSERT INTO sale (id) VALUES ($1)", [(4,), (5,)])
            rows = await pool.fetch("SELECT * FROM sale WHERE id = ANY($1) ORDER BY id", [1, 2, 3])
            assert [tuple(row) for row in rows] == sales
            by_key = await asyncio.gather(*(pool.fetchrow("SELECT * FROM sale WHERE id = $1", n) for n in (3, 1, 9)))
            assert [row and tuple(row) for row in by_key] == [sales[2], sale, None]

    asyncio.run(main())


def test_a_cursor_outlives_a_rollback_to_a_later_savepoint() -> None:
    async def main() -> None:
        connection = await asyncpg.connect()
        async with connection.transaction():
            cursor = await connection.cursor("SELECT id FROM coin ORDER BY id")
            assert (await cursor.fetchrow())["id"] == 1
            with pytest.raises(asyncpg.UniqueViolationError):
                async with connection.transaction():
                    await connection.execute("INSERT INTO coin (id) VALUES (1)")
            assert (await cursor.fetchrow())["id"] == 2
        await connection.close()

    asyncio.run(main())
