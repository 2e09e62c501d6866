import io
import time
from collections.abc import Iterator

import psycopg2
import pytest
from psycopg2.extensions import cursor as Cursor
from psycopg2.extras import execute_values


@pytest.fixture
def cursor() -> Iterator[Cursor]:
    connection = psycopg2.connect(application_name="login")
    connection.autocommit = True
    yield connection.cursor()
    connection.close()


def test_values_and_probabilities(cursor: Cursor) -> None:
    execute_values(cursor, "INSERT INTO coin (id, name, side) VALUES %s", [(3, "it's", "T"), (4, "a\\b", "T")])
    cursor.execute("SELECT name, probability FROM coin WHERE side = %s AND id IN %s ORDER BY name", ["T", (3, 4)])
    assert cursor.fetchall() == [("a\\b", 1), ("it's", 1)]


def test_the_client_is_told_of_each_change_of_a_setting(cursor: Cursor) -> None:
    for sql, name in [
        ("SET application_name = 'set'", "set"),
        ("BEGIN; SELECT set_config('application_name', 'local', true)", "local"),
        ("COMMIT", "set"),
        ("RESET application_name", "login"),
        ("SELECT set_config('application_name', 'called', false)", "called"),
        ("DISCARD ALL", "login"),
    ]:
        cursor.execute(sql)
        assert cursor.connection.get_parameter_status("application_name") == name, sql


def test_functions_of_the_session_beside_tables(cursor: Cursor) -> None:
    cursor.execute("SET app.coin = 2; INSERT INTO coin (id, name) VALUES (3, current_user)")
    cursor.execute("SELECT name, current_setting('TimeZone') FROM coin WHERE id > current_setting('app.coin')::int")
    assert cursor.fetchall() == [("marginalia", "UTC")]
    assert cursor.description[1].name == "current_setting"
    cursor.execute("SELECT (current_setting('app.coin') || '.7')::numeric::int, current_schemas(false), 1")
    assert cursor.fetchall() == [(3, ["public"], 1)]
    with pytest.raises(psycopg2.errors.UndefinedObject):
        cursor.execute("SELECT current_setting('app.missing')")


def test_an_error_names_what_was_violated(cursor: Cursor) -> None:
    with pytest.raises(psycopg2.errors.UniqueViolation) as raised:
        cursor.execute("INSERT INTO coin (id) VALUES (1)")
    fields = raised.value.diag
    assert (fields.schema_name, fields.table_name, fields.constraint_name) == ("public", "coin", "coin_pkey")
    assert fields.message_detail == "Key (id)=(1) already exists."
    with pytest.raises(psycopg2.errors.NotNullViolation) as raised:
        cursor.execute("UPDATE coin SET name = NULL")
    assert (raised.value.diag.table_name, raised.value.diag.column_name) == ("coin", "name")


def test_binary_copy_goes_out_and_back_in_and_refuses_damage(cursor: Cursor) -> None:
    data = io.BytesIO()
    cursor.copy_expert("COPY coin TO STDOUT (FORMAT binary)", data)
    whole = data.getvalue()
    cursor.execute("CREATE TEMP TABLE other (id BIGINT, name TEXT, side TEXT); CREATE TABLE narrow (LIKE other)")
    cursor.execute("ALTER TABLE narrow ALTER id TYPE INT")
    damaged = [("other", whole[:-5]), ("other", whole[1:]), ("other", whole + b"x"), ("other (id)", whole)]
    for target, content in [*damaged, ("narrow", whole)]:
        with pytest.raises(psycopg2.DataError):
            cursor.copy_expert(f"COPY {target} FROM STDIN BINARY", io.BytesIO(content))
    cursor.copy_expert("COPY other FROM STDIN BINARY", io.BytesIO(whole))
    cursor.execute("SELECT * FROM other ORDER BY id")
    assert cursor.fetchall() == [(1, "dime", None), (2, "nickel", None)]


def test_a_transaction_that_idles_too_long_is_ended(cursor: Cursor) -> None:
    cursor.execute("SET idle_in_transaction_session_timeout = 50")
    time.sleep(0.2)
    cursor.execute("BEGIN")
    time.sleep(1)
    with pytest.raises(psycopg2.Error):
        cursor.execute("COMMIT")
