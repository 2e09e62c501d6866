from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import psycopg
import pytest
from psycopg import Connection, errors

VALUES = [
    *(True, 7, -70_000, 2**40, 0.1, float("inf"), "", "naïve 'text'", b"\x00\xff"),
    *(Decimal("-12345.006700"), Decimal("0.00001"), Decimal("20000")),
    *(date(1969, 7, 20), time(1, 2, 3, 400), datetime(2024, 5, 1, 12, 0, 0, 500), datetime(1999, 5, 1, tzinfo=UTC)),
    *(timedelta(days=2, seconds=3, microseconds=40), [1, None, 3], [0.5]),
]


@pytest.fixture
def connection() -> Iterator[Connection]:
    with psycopg.connect(autocommit=True) as connection:
        yield connection


def count(connection: Connection) -> int:
    return connection.execute("SELECT count(*) FROM coin").fetchall()[0][0]


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
@pytest.mark.parametrize("binary", [False, True])
def test_values_come_back_as_they_went(connection: Connection, placeholder: str, binary: bool) -> None:
    for value in VALUES:
        assert connection.execute(f"SELECT {placeholder}", [value], binary=binary).fetchall() == [(value,)]


@pytest.mark.parametrize("binary", [False, True])
def test_an_array_of_awkward_text(connection: Connection, binary: bool) -> None:
    texts = ["a b", "", None, "NULL", 'q"\\{,}']
    assert connection.execute("SELECT %b", [texts], binary=binary).fetchall() == [(texts,)]


def test_the_tenth_parameter_is_not_the_first(connection: Connection) -> None:
    numbers = tuple(range(11))
    assert connection.execute("SELECT " + ", ".join(["%s"] * 11), numbers).fetchall() == [numbers]


def test_a_prepared_query_describes_the_appended_columns(connection: Connection) -> None:
    for side, probability in [("H", 0.75), ("T", 0.25)]:
        cursor = connection.execute("SELECT name FROM coin WHERE side = %s AND id = %s", [side, 1], prepare=True)
        assert [column.name for column in cursor.description or []] == ["name", "probability", "std_error"]
        assert cursor.fetchall()[0][1] == pytest.approx(probability, abs=0.1)


def test_transactions_and_savepoints(connection: Connection) -> None:
    with connection.transaction():
        connection.execute("INSERT INTO coin (id) VALUES (%s)", [3], prepare=True)
        with pytest.raises(errors.UniqueViolation), connection.transaction():
            connection.execute("INSERT INTO coin (id) VALUES (4)")
            connection.execute("INSERT INTO coin (id) VALUES (1)")
    assert count(connection) == 3


def test_a_pipeline_is_one_transaction(connection: Connection) -> None:
    with pytest.raises(errors.UniqueViolation):
        connection.cursor().executemany("INSERT INTO coin (id) VALUES (%s)", [[3], [4], [1], [5]])
    assert count(connection) == 2


def test_copy(connection: Connection) -> None:
    with connection.cursor().copy("COPY coin (name, id) FROM STDIN") as copy:
        copy.write_row(("tab\there", 3))
    with pytest.raises(ZeroDivisionError), connection.cursor().copy("COPY coin (id) FROM STDIN") as copy:
        copy.write_row((4,))
        raise ZeroDivisionError
    with connection.cursor().copy("COPY (SELECT name FROM coin WHERE id > 2) TO STDOUT") as copy:
        assert list(copy.rows()) == [("tab\there",)]


def test_an_answer_that_has_not_converged_comes_with_a_warning(connection: Connection) -> None:
    severities: list[str | None] = []
    connection.add_notice_handler(lambda notice: severities.append(notice.severity))
    connection.execute("SET proposal = 'metropolis'; SET tolerance = 0.0001; SET time_budget = 0.1")
    connection.execute("SELECT count(*) FROM coin WHERE side = 'H'")
    assert "WARNING" in severities


def test_settings_at_startup(endless: str) -> None:
    with psycopg.connect(options="-c statement_timeout=100") as connection, pytest.raises(errors.QueryCanceled):
        connection.execute(endless)


def test_subscribe_streams_rows(connection: Connection) -> None:
    with psycopg.connect(autocommit=True) as subscriber:
        changes = subscriber.cursor().stream("SUBSCRIBE heads")
        assert {next(changes)[1:3], next(changes)[1:3]} == {(1, "dime"), (1, "nickel")}
        connection.execute("INSERT INTO coin VALUES (3, 'quarter', 'H')")
        assert any(change[1:4] == (1, "quarter", 1.0) for change in changes)
        changes.close()


def test_a_wrong_password() -> None:
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(password="wrong")


def test_a_lookup_that_is_sent_again_follows_its_table(connection: Connection) -> None:
    def look_up(key: str) -> list[tuple[object, ...]]:
        return connection.execute("SELECT * FROM pair WHERE a = %s", [key], prepare=False).fetchall()

    connection.execute("CREATE TABLE pair (a INT PRIMARY KEY, b INT); INSERT INTO pair VALUES (1, 10), (2, 20)")
    assert [look_up(key) for key in ("1", "02", "3")] == [[(1, 10)], [(2, 20)], []]
    connection.execute("ALTER TABLE pair ALTER a TYPE TEXT, DROP b")
    assert [look_up(key) for key in ("1", "02", "2")] == [[("1",)], [], [("2",)]]
