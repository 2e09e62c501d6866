"""A query of the catalog means what any other does. The values are PostgreSQL's."""

from decimal import Decimal

import psycopg
import pytest
from test_replayed import rows


def test_expressions_and_joins() -> None:
    columns = "SELECT (attnum * 0.9)::int, attnum * 0.1 FROM pg_attribute WHERE attrelid = 'coin'::regclass ORDER BY 1"
    assert rows(columns) == [(1, Decimal("0.1")), (2, Decimal("0.2")), (3, Decimal("0.3"))]
    merged = """SELECT table_name FROM information_schema.views RIGHT JOIN information_schema.tables USING (table_name)
                WHERE view_definition IS NULL"""
    assert rows(merged) == [("coin",)]
    nested = """SELECT ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid ORDER BY attnum DESC)
                FROM pg_class c WHERE relname = 'coin'"""
    assert rows(nested) == [(["side", "name", "id"],)]
    with pytest.raises(psycopg.errors.AmbiguousColumn):
        rows("SELECT 1 FROM pg_class WHERE oid IN (SELECT oid FROM pg_class a, pg_class b)")


def test_the_types_of_the_catalog() -> None:
    keys = "SELECT indrelid::regclass, indkey[0], 23::regtype, 'bigint'::regtype::oid FROM pg_index WHERE indisprimary"
    assert rows(keys) == [("coin", 1, "integer", 20)]
    assert rows("SELECT to_regclass('coin'), to_regclass('missing')") == [("coin", None)]
