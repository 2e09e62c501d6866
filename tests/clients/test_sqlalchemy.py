from collections.abc import Iterator

import pandas as pd
import pytest
import sqlalchemy as sa


@pytest.fixture
def engine() -> Iterator[sa.Engine]:
    engine = sa.create_engine("postgresql+psycopg://", pool_pre_ping=True)
    yield engine
    engine.dispose()


def test_reflection(engine: sa.Engine) -> None:
    metadata = sa.MetaData()
    metadata.reflect(engine, views=True)
    assert sorted(metadata.tables) == ["coin", "heads", "heads_now"]
    columns = [(column.name, str(column.type), column.nullable) for column in metadata.tables["coin"].columns]
    assert columns[:2] == [("id", "BIGINT", False), ("name", "VARCHAR(20)", False)]
    assert metadata.tables["coin"].primary_key.columns.keys() == ["id"]

    heads = metadata.tables["heads"]
    with engine.connect() as connection:
        likely = connection.scalars(sa.select(heads.c.name).where(heads.c.probability > 0.5).order_by(heads.c.name))
        assert likely.all() == ["dime", "nickel"]


def test_inspection(engine: sa.Engine) -> None:
    inspector = sa.inspect(engine)
    assert "public" in inspector.get_schema_names()
    assert (inspector.has_table("coin"), inspector.has_table("missing")) == (True, False)
    assert [column["default"] for column in inspector.get_columns("coin")] == [None, "'penny'", None]
    assert [key["column_names"] for key in inspector.get_unique_constraints("coin")] == [["name", "id"]]
    assert "side = 'H'" in inspector.get_view_definition("heads_now")


def test_read_sql(engine: sa.Engine) -> None:
    frame = pd.read_sql("SELECT count(*) AS heads FROM coin WHERE side = 'H'", engine)
    assert dict(zip(frame.heads, frame.probability, strict=True)) == pytest.approx(
        {0: 1 / 16, 1: 6 / 16, 2: 9 / 16}, abs=0.1
    )


def test_to_sql_and_back(engine: sa.Engine) -> None:
    seen = pd.to_datetime(["2024-05-01 12:00", None]).as_unit("us")
    frame = pd.DataFrame(
        {"n": [1, 2], "Mixed Case": ["x", None], "score": [0.5, None], "ok": [True, False], "seen": seen}
    )
    for if_exists in ("fail", "replace", "append"):
        frame.to_sql("frame", engine, if_exists=if_exists)
    back = pd.read_sql("frame", engine, index_col="index").rename_axis(None)
    pd.testing.assert_frame_equal(back.sort_index(), pd.concat([frame, frame]).sort_index(), check_dtype=False)
