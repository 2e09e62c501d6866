"""Readers of whole tables, all of which use binary COPY."""

import datetime as dt
import os
from importlib.resources import files
from urllib.parse import quote

import adbc_driver_postgresql.dbapi as adbc
import duckdb
import polars as pl
import pyarrow as pa
import pytest

HEADS = "SELECT name, probability FROM heads ORDER BY name"
EXPECTED = {"dime": pytest.approx(0.75, abs=0.1), "nickel": pytest.approx(0.75, abs=0.1)}


@pytest.fixture
def uri(server: None) -> str:
    user, password, host, port = (quote(os.environ[f"PG{part}"]) for part in ("USER", "PASSWORD", "HOST", "PORT"))
    return f"postgresql://{user}:{password}@{host}:{port}/marginalia"


@pytest.mark.parametrize("engine", ["connectorx", "adbc"])
def test_polars(uri: str, engine: str) -> None:
    assert dict(pl.read_database_uri(HEADS, uri, engine=engine).rows()) == EXPECTED
    assert pl.read_database_uri("SELECT id FROM coin WHERE id < 0", uri, engine=engine).shape == (0, 1)


@pytest.mark.parametrize("temporary", [False, True])
def test_adbc_ingests_a_table_and_reads_it_back(uri: str, temporary: bool) -> None:
    count = 20_000
    days = [dt.date(1990, 1, 1) + dt.timedelta(days=n) for n in range(count)]
    table = pa.table({"n": range(count), "text": ["é", None] * (count // 2), "day": days})
    with adbc.connect(uri) as connection, connection.cursor() as cursor:
        assert cursor.adbc_ingest("frame", table, temporary=temporary) == count
        connection.commit()
        cursor.execute("SELECT * FROM frame ORDER BY n")
        assert cursor.fetch_arrow_table().equals(table)
        assert connection.adbc_get_table_schema("frame").names == table.column_names


def test_duckdb_attaches(uri: str) -> None:
    # DuckDB would download its extension, which a package has installed already.
    package = files("duckdb_extension_postgres_scanner")
    extension = package / "extensions" / f"v{duckdb.__version__}" / "postgres_scanner.duckdb_extension"
    with duckdb.connect() as duck:
        duck.execute(f"LOAD '{extension}'; ATTACH '{uri}' AS ours (TYPE postgres); USE ours")
        assert duck.sql("SHOW TABLES").fetchall() == [("coin",), ("heads",), ("heads_now",)]
        assert dict(duck.sql(HEADS).fetchall()) == EXPECTED
        duck.execute("CREATE TABLE numbers AS SELECT range AS n FROM range(5)")
        assert duck.sql("SELECT sum(n) FROM numbers JOIN coin ON id = n WHERE name = 'nickel'").fetchall() == [(2,)]
