// What the database holds, and how to name it in SQL.

import { records } from "./api.js";

/**
 * @typedef {{name: string, type: string, values: string[] | null, model: string | null}} Column
 * `values` is null unless it is uncertain, and empty if it holds clusters.
 * @typedef {{name: string, kind: "table" | "view" | "live view", definition: string | null, columns: Column[], key: string[]}} Relation
 * @typedef {{table: Relation, column: Column}} Subject An uncertain column.
 */

const COLUMNS = `
  SELECT c.table_name, c.column_name, c.data_type, c.uncertain_values, c.model_name,
         v.view_definition, m.matviewname, k.place
  FROM information_schema.columns c
  LEFT JOIN information_schema.views v ON v.table_name = c.table_name AND v.table_schema = c.table_schema
  LEFT JOIN pg_catalog.pg_matviews m ON m.matviewname = c.table_name
  LEFT JOIN (SELECT u.table_name, u.column_name, u.ordinal_position AS place
             FROM information_schema.key_column_usage u
             JOIN information_schema.table_constraints t
               ON t.constraint_name = u.constraint_name AND t.table_name = u.table_name
             WHERE t.constraint_type = 'PRIMARY KEY' AND t.table_schema = 'public') k
    ON k.table_name = c.table_name AND k.column_name = c.column_name
  WHERE c.table_schema = 'public'
  ORDER BY c.table_name, c.ordinal_position`;

/** The catalog has `1.0` for the float that an answer gives as 1. @type {(value: string, type: string) => string} */
const asInAnswers = (value, type) =>
  /^(real|double precision)$/.test(type) && Number.isFinite(Number(value)) ? String(Number(value)) : value;

/** @type {(signal: AbortSignal) => Promise<Relation[]>} */
export async function readCatalog(signal) {
  const byRelation = Map.groupBy(await records(COLUMNS, [], { signal }), (row) => row.table_name);
  return Array.from(byRelation, ([name, rows]) => ({
    name,
    kind: rows[0].matviewname ? "live view" : rows[0].view_definition ? "view" : "table",
    definition: rows[0].view_definition,
    columns: rows.map((row) => ({
      name: row.column_name,
      type: row.data_type,
      values: row.uncertain_values?.map((value) => asInAnswers(value, row.data_type)) ?? null,
      model: row.model_name,
    })),
    key: rows
      .filter((row) => row.place)
      .sort((a, b) => a.place - b.place)
      .map((row) => row.column_name),
  }));
}

/** Whether this login may read only materialized views. @param {AbortSignal} signal */
export const isReader = async (signal) =>
  (await records("SELECT current_user AS name", [], { signal }))[0].name === "reader";

/** @type {(catalog: Relation[], isWanted?: (column: Column) => boolean) => Subject[]} */
export const subjectsOf = (catalog, isWanted = ({ values }) => values?.length > 0) =>
  catalog
    .filter((table) => table.kind === "table")
    .flatMap((table) => table.columns.filter(isWanted).map((column) => ({ table, column })));

/** A table of a column's model, such as its `verdicts`. @type {(catalog: Relation[], column: Column, part: string) => Relation | undefined} */
export const partOf = (catalog, { model }, part) => catalog.find(({ name }) => model && name === `${model}_${part}`);

/** @type {(table: Relation, name: string) => boolean} */
export const hasColumn = (table, name) => table.columns.some((column) => column.name === name && !column.values);

/** Whether a table's rows are the tokens of documents, in key order. @param {Relation} table */
export const holdsTokens = (table) =>
  hasColumn(table, "doc_id") &&
  hasColumn(table, "string") &&
  table.key.length === 1 &&
  table.columns.some((column) => column.name === table.key[0] && /^(smallint|integer|bigint)$/.test(column.type));

/** @param {string} name */
export const identifier = (name) => `"${name.replaceAll('"', '""')}"`;

/** The condition that a row's key is `$1`, `$2` and so on. @param {Relation} table */
export const hasKey = (table) => table.key.map((name, index) => `${identifier(name)} = $${index + 1}`).join(" AND ");

/** For names that SQL takes as strings, and for SQL that the user will edit. Values go as parameters. @param {string} value */
export const literal = (value) => `'${value.replaceAll("'", "''")}'`;

/** How `marginals`, `why` and `spans` name a column. It decides their result's types, so it is no parameter. @param {Subject} subject */
export const columnArguments = ({ table, column }) => `${literal(table.name)}, ${literal(column.name)}`;
