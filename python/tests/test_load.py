"""Frames and files on their way in."""

import gzip
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import marginalia

COLUMNS = {
    "id": [1, 2**60 + 1],
    "name": ["NA", None],
    "code": ["007", "1.50"],
    "share": [0.1, None],
    "is_new": [True, False],
    "born": [date(2024, 2, 29), None],
    "seen": [datetime(2024, 1, 1, 1, 2, 3, 4, tzinfo=UTC), None],
    "price": [Decimal("1.50"), None],
    "raw": [b"\0\xff", None],
}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_a_frame_comes_back_as_it_went(db, frame):
    loaded = db.load("thing", frame(COLUMNS), key="id")
    assert (loaded.rows, loaded.created) == (2, True)
    assert db.sql("SELECT * FROM thing ORDER BY id").to_arrow().to_pydict() == COLUMNS
    with pytest.raises(marginalia.Error, match="23505"):
        db.load("thing", frame(COLUMNS))


def test_categories_are_text_and_values_are_evidence(coins):
    assert coins.load("coin", pd.DataFrame({"id": [3, 4], "side": pd.Categorical(["T", None])})).evidence == 1
    assert coins.load("coin", pl.DataFrame({"id": [5], "side": pl.Series(["H"], dtype=pl.Categorical)})).evidence == 1
    assert list(coins.sql("SELECT side, probability FROM coin WHERE id = 3")) == [("T", 1)]


def test_periods_and_ranges_are_text(db):
    months = pd.PeriodIndex(["2020-01", None], freq="M", name="month")
    frame = pd.DataFrame({"band": pd.cut([1, np.nan], [0, 2]), "span": [pd.Interval(1, 2), None]}, index=months)
    frame["kind"] = pd.Categorical(months)
    db.load("t", frame)
    assert list(db.sql("SELECT * FROM t ORDER BY 1")) == [("2020-01", "(0, 2]", "(1.0, 2.0]", "2020-01"), (None,) * 4]


def test_periods_in_a_file_or_a_list_are_refused(db, tmp_path):
    frame = pd.DataFrame({"month": pd.period_range("2020-01", periods=2, freq="M")})
    frame.to_parquet(tmp_path / "months.parquet")
    lists = pa.table({"month": pa.ListArray.from_arrays([0, 2], pa.array(frame["month"]))})
    for source in (tmp_path / "months.parquet", lists):
        with pytest.raises(marginalia.Error, match="month.*pandas.period"):
            db.load("t", source)


def test_a_series_is_a_frame_of_one_column(db):
    db.load("t", pd.Series([1], name="x"))
    db.load("t", pl.Series("x", [2]))
    assert list(db.sql("SELECT x FROM t ORDER BY x")) == [(1,), (2,)]


def test_an_index_is_kept_unless_it_numbers_the_rows(db):
    frame = pd.DataFrame({"id": range(3), "n": [5, 6, 7]})
    cases = [
        (frame[frame.n != 6], ["id", "n"]),
        (frame.set_index("id"), ["id", "n"]),
        (frame.set_axis(["a", "b", "c"]), ["index", "id", "n"]),
        (frame.set_index("id", drop=False), ["id", "n"]),
        (frame.iloc[:0], ["id", "n"]),
    ]
    for number, (given, columns) in enumerate(cases):
        db.load(f"t{number}", given)
        assert db.sql(f"SELECT * FROM t{number}").columns == columns


def test_periods_and_bins_are_stored_as_they_are_shown(db):
    months = pd.PeriodIndex(["2020-01", None], freq="M", name="month")
    db.load("t", pd.DataFrame({"age": pd.cut([5, 99], [0, 10])}, index=months))
    assert list(db.sql("SELECT month, age FROM t ORDER BY month")) == [("2020-01", "(0, 10]"), (None, None)]


def test_durations_come_back_as_durations(db):
    waits = [timedelta(days=-2, microseconds=5), timedelta(0), None]
    db.load("t", pd.DataFrame({"id": range(3), "wait": waits}))
    answer = db.sql("SELECT wait FROM t ORDER BY id")
    assert answer.to_polars()["wait"].to_list() == waits
    assert answer.to_pandas()["wait"].tolist() == [*waits[:2], pd.NaT]
    assert db.sql("SELECT interval '1 month' AS wait").to_pandas()["wait"][0].months == 1


def test_a_key_may_be_named_as_the_frame_names_it(db):
    frame = pd.DataFrame({"Article ID": [1]})
    db.load("t", frame, key="Article ID")
    with pytest.raises(marginalia.Error, match="23505"):
        db.load("t", frame)


def test_a_million_rows_go_both_ways(db):
    numbers = np.arange(1_000_000)
    frame = pd.DataFrame({"id": numbers, "share": numbers / 7, "name": (numbers % 1000).astype(str)})
    db.load("big", frame)
    pd.testing.assert_frame_equal(db.sql("SELECT * FROM big").to_pandas().sort_values("id", ignore_index=True), frame)


def test_files_take_the_options_of_a_load(db, tmp_path):
    path = tmp_path / 'a "b"\r\né.dat'
    path.write_bytes(gzip.compress("title\nid;zip;town\n1;123;Köln\n2;456;-\n".encode("windows-1252")))
    options = {"format": "csv", "encoding": "windows-1252", "header": 2, "null": "-", "text": ["zip"], "key": ["id"]}
    trial = db.load("a/b?", path, dry_run=True, **options)
    assert trial.rows == 2 and "zip text" in "".join(trial.notices)
    assert db.load("a/b?", str(path), **options).created
    db.load("a/b?", path, replace=True, **options)
    assert list(db.sql('SELECT * FROM "a/b?" ORDER BY id')) == [(1, "123", "Köln"), (2, "456", None)]


def test_a_folder_loads_whole_or_not_at_all(db, tmp_path):
    folder = tmp_path / "news"
    (folder / "late").mkdir(parents=True)
    for name, text in [("a.txt", "One"), ("late/b.txt", "Two"), (".hidden.txt", "Three")]:
        (folder / name).write_text(text)
    db.load("token", folder)
    with pytest.raises(FileNotFoundError):
        db.load("token", [folder / "a.txt", folder / "missing.txt"])
    (folder / "z.unknown").write_text("Four")
    with pytest.raises(marginalia.Error, match="format of .*z.unknown"):
        db.load("token", folder)
    assert list(db.sql("SELECT doc_id, string FROM token ORDER BY tok_id")) == [(0, "One"), (1, "Two")]


@pytest.mark.parametrize("source", [{"a": [1]}, [{"a": 1}], 7, pl.LazyFrame({"a": [1]})])
def test_what_is_no_frame_or_path_is_refused(db, source):
    with pytest.raises(TypeError, match="expected a frame"):
        db.load("t", source)


def test_an_upload_past_the_limit_is_refused_by_name(tmp_path):
    with marginalia.connect(tmp_path, max_upload_mib=1) as db, pytest.raises(marginalia.Error, match="limit of 1 MiB"):
        db.load("t", pa.table({"n": np.arange(5_000_000)}))
