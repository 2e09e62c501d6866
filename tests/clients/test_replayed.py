"""Tools that are not run here. These statements are built as theirs are, with shorter lists and other aliases."""

from typing import Any

import psycopg

# Grafana's data source, `postgresMetaQuery.ts`.
IN_SEARCH_PATH = """quote_ident(table_schema) IN (
    SELECT CASE WHEN trim(s[i]) = '"$user"' THEN user ELSE trim(s[i]) END
    FROM generate_series(array_lower(string_to_array(current_setting('search_path'), ','), 1),
                         array_upper(string_to_array(current_setting('search_path'), ','), 1)) AS i,
         string_to_array(current_setting('search_path'), ',') s)"""

# Metabase's driver, `postgres.clj`.
IS_USER_SCHEMA = "!~ '^information_schema|catalog_history|pg_'"


def rows(sql: str, *parameters: str) -> list[tuple[Any, ...]]:
    with psycopg.connect(cursor_factory=psycopg.RawCursor) as connection:
        return connection.execute(sql, parameters).fetchall()


def test_grafana_checks_the_server() -> None:
    assert rows("SELECT current_setting('server_version_num')::int/100 AS version") == [(1600,)]
    assert rows("SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'") == []


def test_grafana_lists_tables_and_columns() -> None:
    tables = f"""
        SELECT CASE WHEN {IN_SEARCH_PATH} THEN quote_ident(table_name)
               ELSE quote_ident(table_schema) || '.' || quote_ident(table_name) END AS "table"
        FROM information_schema.tables WHERE quote_ident(table_schema) NOT IN ('information_schema', 'pg_catalog')
        ORDER BY CASE WHEN {IN_SEARCH_PATH} THEN 0 ELSE 1 END, 1"""
    assert rows(tables) == [("coin",), ("heads",), ("heads_now",)]
    for name in ("'heads'", "'public.heads'"):
        columns = f"""
            SELECT quote_ident(column_name) AS "column", data_type AS "type" FROM information_schema.columns
            WHERE CASE WHEN array_length(parse_ident({name}), 1) = 2
                  THEN quote_ident(table_schema) = (parse_ident({name}))[1]
                   AND quote_ident(table_name) = (parse_ident({name}))[2]
                  ELSE quote_ident(table_name) = {name} AND {IN_SEARCH_PATH} END"""
        types = dict(rows(columns))
        assert (list(types), types["probability"]) == (["name", "probability", "std_error"], "double precision")


def test_metabase_lists_tables() -> None:
    tables = """
        SELECT "c"."relname" AS "name",
               CASE "c"."relkind" WHEN 'r' THEN 'TABLE' WHEN 'v' THEN 'VIEW' ELSE NULL END AS "type",
               "d"."description", "stat"."n_live_tup"
        FROM "pg_catalog"."pg_class" AS "c"
        INNER JOIN "pg_catalog"."pg_namespace" AS "n" ON "c"."relnamespace" = "n"."oid"
        LEFT JOIN "pg_catalog"."pg_description" AS "d"
          ON ("c"."oid" = "d"."objoid") AND ("d"."objsubid" = 0) AND ("d"."classoid" = 'pg_class'::regclass)
        LEFT JOIN "pg_stat_user_tables" AS "stat"
          ON ("n"."nspname" = "stat"."schemaname") AND ("c"."relname" = "stat"."relname")
        WHERE ("n"."nspname" !~ '^pg_') AND c.relkind IN ('r', 'p', 'v', 'f', 'm') AND ("n"."nspname" IN ($1))
        ORDER BY "type" ASC, "name" ASC"""
    expected = [("coin", "TABLE", None, 2), ("heads_now", "VIEW", None, None), ("heads", None, None, None)]
    assert rows(tables, "public") == expected
    privileges = """
        WITH allowed AS (
          SELECT NULL AS role, t.name AS table,
                 pg_catalog.has_any_column_privilege(current_user, '"' || t.name || '"', 'select') AS select,
                 pg_catalog.has_table_privilege(current_user, '"' || t.name || '"', 'delete') AS delete
          FROM (SELECT schemaname, tablename AS name FROM pg_catalog.pg_tables
                UNION SELECT schemaname, matviewname AS name FROM pg_catalog.pg_matviews) t
          WHERE t.schemaname !~ '^pg_' AND pg_catalog.has_schema_privilege(current_user, t.schemaname, 'usage'))
        SELECT t.* FROM allowed t"""
    assert sorted(rows(privileges)) == [(None, "coin", True, True), (None, "heads", True, True)]
    enums = """SELECT nspname, typname FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
               WHERE t.oid IN (SELECT DISTINCT enumtypid FROM pg_enum e)"""
    assert rows(enums) == []


def test_metabase_lists_each_field_once() -> None:
    fields = f"""
        SELECT c.table_name AS "table-name", c.ordinal_position - 1 AS "position", c.column_name,
               CASE WHEN c.udt_schema IN ('public', 'pg_catalog') THEN FORMAT('%s', c.udt_name)
                    ELSE FORMAT('"%s"."%s"', c.udt_schema, c.udt_name) END AS "type",
               pk.column_name IS NOT NULL AS "pk?",
               COL_DESCRIPTION(CAST(CAST(FORMAT('%I.%I', CAST(c.table_schema AS TEXT), CAST(c.table_name AS TEXT))
                                         AS REGCLASS) AS OID), c.ordinal_position) AS "comment",
               ((column_default IS NULL) OR (LOWER(column_default) = 'null')) AND (is_nullable = 'NO')
                 AND NOT (((column_default IS NOT NULL) AND (column_default LIKE '%nextval(%'))
                          OR (is_identity <> 'NO')) AS "required"
        FROM information_schema.columns AS c
        LEFT JOIN (SELECT tc.table_schema, tc.table_name, kc.column_name FROM information_schema.table_constraints AS tc
                   INNER JOIN information_schema.key_column_usage AS kc ON tc.constraint_name = kc.constraint_name
                     AND tc.table_schema = kc.table_schema AND tc.table_name = kc.table_name
                   WHERE tc.constraint_type = 'PRIMARY KEY') AS pk
          ON c.table_schema = pk.table_schema AND c.table_name = pk.table_name AND c.column_name = pk.column_name
        WHERE c.table_schema {IS_USER_SCHEMA} AND c.table_name IN ($1, $2)
        UNION ALL
        SELECT pc.relname AS "table-name", pa.attnum - 1 AS "position", pa.attname, FORMAT('%s', pt.typname) AS "type",
               FALSE AS "pk?", NULL AS "comment", FALSE AS "required"
        FROM pg_catalog.pg_class AS pc INNER JOIN pg_catalog.pg_attribute AS pa ON pa.attrelid = pc.oid
        INNER JOIN pg_catalog.pg_type AS pt ON pt.oid = pa.atttypid
        INNER JOIN pg_catalog.pg_namespace AS ptn ON ptn.oid = pt.typnamespace
        WHERE pc.relkind = 'm' AND pa.attnum >= 1
        ORDER BY "table-name" ASC, "position" ASC"""
    found = rows(fields, "coin", "heads")
    assert found[:3] == [
        ("coin", 0, "id", "int8", True, None, True),
        ("coin", 1, "name", "varchar", False, None, False),
        ("coin", 2, "side", "text", False, "UNCERTAIN ('H', 'T')", False),
    ]
    assert [row[2] for row in found[3:]] == ["name", "probability", "std_error"]


def test_metabase_lists_keys() -> None:
    foreign = f"""
        SELECT own.attname, other.attname FROM pg_constraint AS c
        INNER JOIN pg_namespace AS n ON c.connamespace = n.oid
        INNER JOIN pg_attribute AS own ON c.conrelid = own.attrelid
        INNER JOIN pg_attribute AS other ON c.confrelid = other.attrelid
        WHERE n.nspname {IS_USER_SCHEMA} AND c.contype = 'f'::char
          AND own.attnum = ANY(c.conkey) AND other.attnum = ANY(c.confkey)"""
    assert rows(foreign) == []
    indexed = f"""
        SELECT tmp.relname, TRIM(BOTH '"' FROM PG_CATALOG.PG_GET_INDEXDEF(tmp.ci_oid, tmp.pos, FALSE))
        FROM (SELECT ct.relname, ci.oid AS ci_oid, (INFORMATION_SCHEMA._PG_EXPANDARRAY(i.indkey))."n" AS pos
              FROM pg_catalog.pg_class AS ct INNER JOIN pg_catalog.pg_namespace AS n ON ct.relnamespace = n.oid
              INNER JOIN pg_catalog.pg_index AS i ON ct.oid = i.indrelid
              INNER JOIN pg_catalog.pg_class AS ci ON ci.oid = i.indexrelid
              WHERE PG_CATALOG.PG_GET_EXPR(i.indpred, i.indrelid) IS NULL AND n.nspname {IS_USER_SCHEMA}) AS tmp
        WHERE tmp.pos = 1"""
    assert sorted(rows(indexed)) == [("coin", "id"), ("coin", "name")]


def test_rpostgres_finds_a_table_and_its_fields() -> None:
    for name, exists in [("coin", True), ("missing", False)]:
        listed = f"""SELECT table_schema, table_name FROM information_schema.tables
                     WHERE table_schema = ANY(current_schemas(true)) AND table_name = '{name}'"""
        assert rows(f"SELECT EXISTS ({listed})") == [(exists,)]
    for schemas in [
        "SELECT * FROM unnest(current_schemas(true)) WITH ORDINALITY AS tbl (table_schema, nr)",
        """SELECT nr, schemas[nr] AS table_schema FROM
           (SELECT *, generate_subscripts(schemas, 1) AS nr FROM (SELECT current_schemas(true) AS schemas) t) tt""",
    ]:
        fields = f"""
            SELECT column_name FROM (SELECT *, rank() OVER (ORDER BY nr) AS rnr FROM ({schemas}) s
              INNER JOIN INFORMATION_SCHEMA.columns USING (table_schema) WHERE table_name = 'coin') ranked
            WHERE rnr = 1 ORDER BY ordinal_position"""
        assert rows(fields) == [("id",), ("name",), ("side",)]


def test_superset_lists_indexes() -> None:
    # It does so through SQLAlchemy 1.4.
    indexes = "SELECT indkey::varchar, indoption::varchar FROM pg_index WHERE indisprimary = 'f'"
    assert rows(indexes) == [("2 1", "0 0")]
