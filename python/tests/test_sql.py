"""Statements, their parameters, and how their answers are shown."""

import math
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import marginalia


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("TEXT", "'); DROP TABLE t; -- $2 é", ...),
        ("BOOLEAN", True, ...),
        ("BIGINT", -(2**63), ...),
        ("NUMERIC(30, 0)", 2**70 + 1, ...),
        ("NUMERIC(30, 20)", Decimal("0.12345678901234567891"), ...),
        ("FLOAT8", 0.1 + 0.2, ...),
        ("FLOAT8", -math.inf, ...),
        ("BYTEA", b"\0\xff\\", ...),
        ("DATE", date(2024, 2, 29), ...),
        ("TIME", time(1, 2, 3, 4), ...),
        ("TIMESTAMP", pd.Timestamp("2024-02-29 01:02:03.000004"), ...),
        (
            "TIMESTAMPTZ",
            datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=2))),
            datetime(2023, 12, 31, 22, tzinfo=UTC),
        ),
        ("INTERVAL", timedelta(days=-1, seconds=2, microseconds=3), ...),
        ("INTERVAL", "1 month 2 days", pa.MonthDayNano([1, 2, 0])),
        ("INTERVAL", "200000000 days", pa.MonthDayNano([0, 200_000_000, 0])),
        ("INTERVAL", np.timedelta64(3, "h"), timedelta(hours=3)),
        ("TIMESTAMP", pd.Timestamp("2020-01-01 12:00", tz="Asia/Tokyo"), datetime(2020, 1, 1, 3)),
        ("DATE", np.datetime64("2020-01-01"), date(2020, 1, 1)),
        ("TIMESTAMP", np.datetime64("2020-01-01T01:02"), datetime(2020, 1, 1, 1, 2)),
        ("TIMESTAMP", np.datetime64("2020-01-01T01:02", "ns"), datetime(2020, 1, 1, 1, 2)),
        ("BIGINT", np.int64(2**60 + 1), ...),
        ("BOOLEAN", np.bool_(False), ...),
        ("TIMESTAMP", np.datetime64("2024-01-01T01:00:00"), datetime(2024, 1, 1, 1)),
        ("TEXT", None, ...),
        ("BIGINT", pd.NA, None),
        ("TIMESTAMP", pd.NaT, None),
    ],
)
def test_a_parameter_is_stored_as_it_was_given(db, kind, given, expected):
    db.sql(f"CREATE TABLE t (x {kind})")
    assert db.sql("INSERT INTO t VALUES ($1)", given).command == "INSERT 0 1"
    assert list(db.sql("SELECT x FROM t")) == [(given if expected is ... else expected,)]


def test_sequences_are_arrays_and_other_things_are_refused(coins):
    for keys in ([2, 3], (2,), np.array([2]), pd.Series([2])):
        assert list(coins.sql("SELECT name FROM coin WHERE id = ANY($1)", keys)) == [("nickel",)]
    for other in (object(), {"a": 1}):
        with pytest.raises(TypeError, match="a parameter cannot be"):
            coins.sql("SELECT $1", other)


def test_an_error_has_its_code_hint_and_place(coins):
    with pytest.raises(marginalia.Error) as refusal:
        coins.sql("SELECT 1,\n nane FROM coin")
    error = pickle.loads(pickle.dumps(refusal.value))
    assert (error.sqlstate, error.hint, error.line, error.column) == ("42703", 'Perhaps you meant "name".', 2, 2)
    assert str(error) == 'column "nane" does not exist [42703] at line 2, column 2\nhint: Perhaps you meant "name".'


def test_an_answer_says_how_far_to_trust_it(coins):
    answer = coins.sql("SELECT name, probability FROM coin WHERE side = 'H' ORDER BY name", tolerance=0.005)
    assert dict(answer) == pytest.approx({"dime": 0.75, "nickel": 0.75}, abs=0.02)
    assert (answer.columns, len(answer), answer.converged, answer.calibration) == (
        ["name", "probability"],
        2,
        True,
        None,
    )
    assert coins.sql("SELECT 1").worlds is None


def test_warnings_point_at_the_callers_line(coins):
    coins.sql("INSERT INTO coin (id) SELECT * FROM generate_series(3, 100)")
    coins.settings |= {"tolerance": 0.0001, "time_budget": 0.01}
    with pytest.warns(marginalia.DatabaseWarning) as caught:
        answer = coins.sql("COMMIT; SELECT count(*) FROM coin WHERE side = 'H'")
    assert [(it.category, it.filename) for it in caught] == [
        (marginalia.DatabaseWarning, __file__),
        (marginalia.ConvergenceWarning, __file__),
    ]
    assert "no transaction" in str(caught[0].message) and "has not converged" in str(caught[1].message)
    assert answer.worlds and not answer.converged and "NOT CONVERGED" in answer._repr_html_()
    with pytest.warns(marginalia.DatabaseWarning, match="SET lasts only"):
        coins.sql("SET tolerance = 0.1")


def test_frames_keep_long_integers_beside_nulls(db):
    answer = db.sql("SELECT * FROM (VALUES (9007199254740993, 1, 'a'), (NULL, 2, NULL)) AS t (id, n, s)")
    assert answer.to_pandas()["id"].tolist() == [9007199254740993, pd.NA]
    assert answer.to_pandas()["n"].dtype == np.int32
    assert answer.to_polars().rows() == pl.DataFrame(answer).rows() == [(9007199254740993, 1, "a"), (None, 2, None)]
    assert pa.table(answer) == answer.to_arrow()
    arrays = db.sql("SELECT array[9007199254740993, NULL] AS ids").to_pandas()
    assert arrays["ids"].tolist() == [[9007199254740993, None]]


def test_threads_share_a_connection(db):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: list(db.sql("SELECT $1", n)), range(20))) == [[(n,)] for n in range(20)]


def marks(answer):
    return re.findall(r"left:([\d.]+)%;width:([\d.]+)%", answer._repr_html_())


def test_probabilities_are_bars_and_estimates_are_intervals(coins):
    bars = coins.sql("SELECT name FROM coin WHERE side = 'H' AND id = 1", tolerance=0.005)
    [(left, width)] = marks(bars)
    assert (float(left), float(width)) == pytest.approx((0, 75), abs=2)
    intervals = coins.sql("SELECT estimate(count(*), 0.8) AS heads FROM coin WHERE side = 'H'")
    interval, mean = marks(intervals)
    assert interval == ("50.0", "50.0") and float(mean[0]) == pytest.approx(75, abs=3)
    assert "(1 to 2)" in intervals._repr_html_()


@pytest.mark.parametrize(
    ("columns", "label"),
    [
        ({"y": 2020.4, "y_low": 2020.1, "y_high": 2020.45}, "2020.4 (2020.1 to 2020.45)"),
        ({"y": 123456.789, "y_low": 100000.5, "y_high": 150000.1}, "123457 (100000 to 150000)"),
        ({"y": 2020.4, "y_low": 2020.4, "y_high": 2020.4}, "2020.4 (2020.4 to 2020.4)"),
        ({"probability": 0.99996}, "0.99996"),
        ({"probability": 1 - 2**-53}, "0.9999999999999999"),
        ({"probability": 1 / 3}, "0.3333"),
        ({"probability": 1.0}, "1"),
    ],
)
def test_rounding_keeps_the_doubt(db, columns, label):
    answer = db.sql("SELECT " + ", ".join(f"'{value}'::float8 AS {name}" for name, value in columns.items()))
    assert f"</span> {label}</td>" in answer._repr_html_()


def test_columns_that_only_have_such_names_are_plain(db):
    for columns in ["'<b>' AS probability", "7 AS probability", "1 AS x, 'NaN'::float8 AS x_low, 2 AS x_high"]:
        assert marks(db.sql(f"SELECT {columns}")) == []


def test_text_stays_text(db):
    markup = "<img src=x onerror=alert(1)> $a$ \x1b[2J\u202e"
    answer = db.sql('SELECT $1::text AS "<script>" FROM generate_series(1, 1000)', markup)
    page = answer._repr_html_()
    assert "&lt;img src=x" in page and "&lt;script&gt;" in page and "<img" not in page and "<script" not in page
    assert page.count("<tr>") == 51 and "1,000 rows" in page
    assert not {"\x1b", "\u202e"} & set(page + repr(answer))


def test_a_stored_float_is_shown_whole(db):
    assert "1234.5678" in repr(db.sql("SELECT 1234.5678::float8"))
    assert "1234.5678" in db.sql("SELECT 1234.5678::float8")._repr_html_()
