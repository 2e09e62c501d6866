-- PostgreSQL's catalog, as views of the tables that `objects.rs` fills. What is not here comes from the library:
-- PostgreSQL's own operators and the like, or an empty table.

CREATE VIEW pg_catalog.pg_namespace AS
SELECT oid, name AS nspname, 10::int AS nspowner, NULL::text[] AS nspacl FROM objects.namespaces;

-- There are no domains and no composite types. Numbers from 10000 on are those of the library's own database.
CREATE VIEW pg_catalog.pg_type AS
SELECT * FROM objects.types WHERE typtype NOT IN ('c', 'd') AND oid < 10000;

CREATE VIEW pg_catalog.pg_class AS
SELECT oid, name AS relname, namespace AS relnamespace, 0::int AS reltype, 0::int AS reloftype, 10::int AS relowner,
       CASE kind WHEN 'v' THEN 0 WHEN 'i' THEN 403 ELSE 2 END::int AS relam, oid AS relfilenode,
       0::int AS reltablespace, 0::int AS relpages, row_count::real AS reltuples, 0::int AS relallvisible,
       0::int AS reltoastrelid, has_keys AS relhasindex, false AS relisshared, kind AS relkind,
       CASE schema_name WHEN 'pg_temp' THEN 't' ELSE 'p' END AS relpersistence,
       width::smallint AS relnatts, 0::smallint AS relchecks, false AS relhasrules, false AS relhastriggers,
       false AS relhassubclass, false AS relrowsecurity, false AS relforcerowsecurity, true AS relispopulated,
       'd' AS relreplident, false AS relispartition, 0::int AS relrewrite, NULL::text[] AS relacl,
       NULL::text[] AS reloptions, NULL::text AS relpartbound
FROM objects.relations;

CREATE VIEW pg_catalog.pg_attribute AS
SELECT relation AS attrelid, name AS attname, type_oid AS atttypid, -1::int AS attstattarget,
       size::smallint AS attlen, number::smallint AS attnum, is_array::int AS attndims, modifier AS atttypmod,
       size > 0 AS attbyval, 'i' AS attalign, 'p' AS attstorage, '' AS attcompression, NOT nullable AS attnotnull,
       default_value IS NOT NULL AS atthasdef, false AS atthasmissing, identity AS attidentity, '' AS attgenerated,
       false AS attisdropped, true AS attislocal, 0::int AS attinhcount, 0::int AS attcollation,
       NULL::text[] AS attacl, NULL::text[] AS attoptions, NULL::text[] AS attfdwoptions
FROM objects.attributes;

CREATE VIEW pg_catalog.pg_attrdef AS
SELECT relation AS oid, relation AS adrelid, number::smallint AS adnum, default_value AS adbin
FROM objects.attributes WHERE default_value IS NOT NULL;

CREATE VIEW pg_catalog.pg_description AS
SELECT relation AS objoid, 1259::int AS classoid, number AS objsubid, description
FROM objects.attributes WHERE description IS NOT NULL;

CREATE VIEW pg_catalog.pg_index AS
SELECT oid AS indexrelid, relation AS indrelid, count(*)::smallint AS indnatts, count(*)::smallint AS indnkeyatts,
       kind <> 'i' AS indisunique, false AS indnullsnotdistinct, kind = 'p' AS indisprimary, false AS indisexclusion,
       true AS indimmediate, false AS indisclustered, true AS indisvalid, true AS indisready, true AS indislive,
       false AS indisreplident, array_agg(number::smallint ORDER BY place) AS indkey,
       array_agg(0::int) AS indcollation, array_agg(0::int) AS indclass, string_agg('0', ' ') AS indoption,
       NULL::text AS indexprs, NULL::text AS indpred
FROM objects.keys GROUP BY oid, relation, kind;

CREATE VIEW pg_catalog.pg_constraint AS
SELECT k.oid, k.name AS conname, r.namespace AS connamespace, k.kind AS contype, false AS condeferrable,
       false AS condeferred, true AS convalidated, k.relation AS conrelid, 0::int AS contypid, k.oid AS conindid,
       0::int AS conparentid, 0::int AS confrelid, ' ' AS confupdtype, ' ' AS confdeltype, ' ' AS confmatchtype,
       true AS conislocal, 0::int AS coninhcount, true AS connoinherit,
       array_agg(number::smallint ORDER BY place) AS conkey, NULL::smallint[] AS confkey, NULL::text AS conbin
FROM objects.keys k JOIN objects.relations r ON r.oid = k.relation WHERE k.kind <> 'i'
GROUP BY k.oid, k.name, r.namespace, k.kind, k.relation;

CREATE VIEW pg_catalog.pg_indexes AS
SELECT DISTINCT r.schema_name AS schemaname, r.name AS tablename, k.name AS indexname, NULL::text AS tablespace,
       pg_get_indexdef(k.oid) AS indexdef
FROM objects.keys k JOIN objects.relations r ON r.oid = k.relation;

CREATE VIEW pg_catalog.pg_rewrite AS
SELECT oid, '_RETURN' AS rulename, oid AS ev_class, '1' AS ev_type, 'O' AS ev_enabled, true AS is_instead
FROM objects.relations WHERE kind IN ('v', 'm');

CREATE VIEW pg_catalog.pg_depend AS
SELECT 2618::int AS classid, reader AS objid, 0::int AS objsubid, 1259::int AS refclassid, source AS refobjid,
       0::int AS refobjsubid, deptype
FROM (SELECT reader, source, 'n' AS deptype FROM objects.dependencies
      UNION ALL SELECT oid AS reader, oid AS source, 'i' AS deptype FROM objects.relations WHERE kind IN ('v', 'm'));

CREATE VIEW pg_catalog.pg_stat_user_tables AS
SELECT oid AS relid, schema_name AS schemaname, name AS relname, row_count::bigint AS n_live_tup
FROM objects.relations WHERE kind = 'r';

CREATE VIEW pg_catalog.pg_database AS
SELECT 1::int AS oid, current_database() AS datname, 10::int AS datdba, 6::int AS encoding, 'c' AS datlocprovider,
       false AS datistemplate, true AS datallowconn, -1::int AS datconnlimit, 1663::int AS dattablespace,
       'C' AS datcollate, 'C' AS datctype, NULL::text AS daticulocale, NULL::text AS daticurules,
       NULL::text[] AS datacl;

CREATE VIEW pg_catalog.pg_roles AS
SELECT oid::int AS oid, rolname, false AS rolsuper, true AS rolinherit, false AS rolcreaterole, false AS rolcreatedb,
       true AS rolcanlogin, false AS rolreplication, -1::int AS rolconnlimit, NULL::timestamptz AS rolvaliduntil,
       false AS rolbypassrls, NULL::text[] AS rolconfig
FROM (VALUES (10, 'marginalia'), (11, 'reader')) AS logins (oid, rolname);

CREATE VIEW pg_catalog.pg_settings AS
SELECT name, setting, NULL::text AS unit, NULL::text AS category, NULL::text AS short_desc FROM objects.settings;

CREATE VIEW pg_catalog.pg_tables AS
SELECT schema_name AS schemaname, name AS tablename, 'marginalia' AS tableowner, NULL::text AS tablespace,
       has_keys AS hasindexes, false AS hasrules, false AS hastriggers, false AS rowsecurity
FROM objects.relations WHERE kind = 'r';

CREATE VIEW pg_catalog.pg_views AS
SELECT schema_name AS schemaname, name AS viewname, 'marginalia' AS viewowner, definition
FROM objects.relations WHERE kind = 'v';

CREATE VIEW pg_catalog.pg_matviews AS
SELECT schema_name AS schemaname, name AS matviewname, 'marginalia' AS matviewowner, NULL::text AS tablespace,
       false AS hasindexes, true AS ispopulated, definition
FROM objects.relations WHERE kind = 'm';

CREATE VIEW information_schema.schemata AS
SELECT current_database() AS catalog_name, name AS schema_name, 'marginalia' AS schema_owner FROM objects.namespaces;

-- PostgreSQL leaves materialized views out of this schema, but they are what dashboards come for.
CREATE VIEW information_schema.tables AS
SELECT current_database() AS table_catalog, schema_name AS table_schema, name AS table_name,
       CASE WHEN kind <> 'r' THEN 'VIEW' WHEN schema_name = 'pg_temp' THEN 'LOCAL TEMPORARY' ELSE 'BASE TABLE' END
           AS table_type,
       CASE kind WHEN 'r' THEN 'YES' ELSE 'NO' END AS is_insertable_into
FROM objects.relations WHERE kind <> 'i';

CREATE VIEW information_schema.views AS
SELECT current_database() AS table_catalog, schema_name AS table_schema, name AS table_name,
       definition AS view_definition, 'NO' AS is_updatable
FROM objects.relations WHERE kind IN ('v', 'm');

CREATE VIEW information_schema.columns AS
SELECT current_database() AS table_catalog, r.schema_name AS table_schema, r.name AS table_name, a.name AS column_name,
       number AS ordinal_position, default_value AS column_default,
       CASE WHEN nullable THEN 'YES' ELSE 'NO' END AS is_nullable,
       CASE WHEN is_array THEN 'ARRAY' ELSE format_type(type_oid, -1::int) END AS data_type,
       CASE WHEN type_oid = 1043 THEN modifier - 4 END::int AS character_maximum_length,
       CASE WHEN type_oid IN (20, 21, 23) THEN 8 * size WHEN type_oid = 700 THEN 24 WHEN type_oid = 701 THEN 53
            WHEN type_oid = 1700 AND modifier > 0 THEN (modifier - 4) / 65536 END AS numeric_precision,
       CASE WHEN type_oid IN (20, 21, 23) THEN 0 WHEN type_oid = 1700 AND modifier > 0 THEN (modifier - 4) % 65536 END
           AS numeric_scale,
       'pg_catalog' AS udt_schema, t.typname AS udt_name,
       CASE identity WHEN '' THEN 'NO' ELSE 'YES' END AS is_identity, 'NEVER' AS is_generated,
       uncertain_values, model_name
FROM objects.attributes a JOIN objects.relations r ON r.oid = a.relation
JOIN objects.types t ON t.oid = a.type_oid WHERE has_standard_columns;

CREATE VIEW information_schema.models AS
SELECT name AS model_name, kind AS model_kind, table_name, column_name, part_of, tables AS model_tables
FROM objects.models;

CREATE VIEW information_schema.table_constraints AS
SELECT DISTINCT current_database() AS constraint_catalog, r.schema_name AS constraint_schema,
       k.name AS constraint_name, current_database() AS table_catalog, r.schema_name AS table_schema,
       r.name AS table_name, CASE k.kind WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END AS constraint_type
FROM objects.keys k JOIN objects.relations r ON r.oid = k.relation WHERE k.kind <> 'i';

CREATE VIEW information_schema.key_column_usage AS
SELECT current_database() AS constraint_catalog, r.schema_name AS constraint_schema, k.name AS constraint_name,
       current_database() AS table_catalog, r.schema_name AS table_schema, r.name AS table_name,
       a.name AS column_name, place AS ordinal_position
FROM objects.keys k JOIN objects.relations r ON r.oid = k.relation
JOIN objects.attributes a ON a.relation = r.oid AND a.number = k.number
WHERE k.kind <> 'i';
