// What the database holds, and how to name it in SQL.

import { records } from "./api.js";

/**
 * @typedef {{name: string, type: string, values: string[] | null, model: string | null, modelKind: string | null}} Column
 * `values` is null unless it is uncertain, and empty if it holds clusters.
 * @typedef {{name: string, kind: string, table: string, column: string}} Model
 *
 * @typedef {object} Relation
 * @property {string} name
 * @property {"table" | "view" | "live view"} kind
 * @property {string | null} definition
 * @property {Column[]} columns
 * @property {string[]} key
 * @property {Model[]} models Those on its columns, other than parts of models.
 * @property {Model} [madeBy] The one that fills it.
 *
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

const MODELS = `
  SELECT model_name AS name, model_kind AS kind, table_name AS "table", column_name AS "column", part_of, model_tables
  FROM information_schema.models`;

/** The catalog has `1.0` for the float that an answer gives as 1. @type {(value: string, type: string) => string} */
const asInAnswers = (value, type) =>
  /^(real|double precision)$/.test(type) && Number.isFinite(Number(value)) ? String(Number(value)) : value;

/** @type {(signal: AbortSignal) => Promise<Relation[]>} */
export async function readCatalog(signal) {
  const [columns, models] = await Promise.all([COLUMNS, MODELS].map((sql) => records(sql, [], { signal })));
  const byRelation = Map.groupBy(columns, (row) => row.table_name);
  return Array.from(byRelation, ([name, rows]) => ({
    name,
    kind: rows[0].matviewname ? "live view" : rows[0].view_definition ? "view" : "table",
    definition: rows[0].view_definition,
    columns: rows.map((row) => ({
      name: row.column_name,
      type: row.data_type,
      values: row.uncertain_values?.map((value) => asInAnswers(value, row.data_type)) ?? null,
      model: row.model_name,
      modelKind: models.find((model) => model.name === row.model_name)?.kind ?? null,
    })),
    key: rows
      .filter((row) => row.place)
      .sort((a, b) => a.place - b.place)
      .map((row) => row.column_name),
    models: models.filter((model) => model.table === name && !model.part_of),
    madeBy: models.find((model) => model.model_tables.includes(name)),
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

/** @type {(catalog: Relation[], name: string) => Relation | undefined} */
export const relationNamed = (catalog, name) => catalog.find((relation) => relation.name === name);

/** A table of a model, such as its `verdicts`. @type {(catalog: Relation[], model: string | null, part: string) => Relation | undefined} */
export const partOf = (catalog, model, part) => (model ? relationNamed(catalog, `${model}_${part}`) : undefined);

/** @type {(catalog: Relation[]) => Model[]} */
export const modelsIn = (catalog) => catalog.flatMap(({ models }) => models);

/** The model that matches the names in a column. @type {(subject: Subject) => Model | undefined} */
export const entitiesOn = ({ table, column }) =>
  table.models.find((model) => model.kind === "entities" && model.column === column.name);

/** The column that a model is on. @type {(catalog: Relation[], model: Model) => Subject} */
export function subjectOf(catalog, model) {
  const table = relationNamed(catalog, model.table);
  return { table, column: table.columns.find(({ name }) => name === model.column) };
}

/** @type {(table: Relation, name: string) => boolean} */
export const hasColumn = (table, name) => table.columns.some((column) => column.name === name && !column.values);

/** @param {Relation} table */
export const certainColumns = ({ columns }) => columns.filter(({ values }) => !values).map(({ name }) => name);

/** The tables that are no part of a model. Tokens count, since further models go on them. @param {Relation[]} catalog */
export function ownTables(catalog) {
  const decisions = modelsIn(catalog).flatMap(({ name }) => [`${name}_verdicts`, `${name}_names`]);
  const isPart = ({ name, madeBy }) => (madeBy ? madeBy.kind !== "tokens" : decisions.includes(name));
  return catalog.filter((table) => table.kind === "table" && !isPart(table));
}

/** This name, with a number if one of the others has it. @type {(others: {name: string}[], wanted: string) => string} */
export function unusedName(others, wanted) {
  let name = wanted;
  for (let number = 2; others.some((other) => other.name === name); number++) name = `${wanted}${number}`;
  return name;
}

/** Whether a table's rows are the tokens of documents, in key order. @param {Relation} table */
export const holdsTokens = (table) =>
  hasColumn(table, "doc_id") &&
  hasColumn(table, "string") &&
  table.key.length === 1 &&
  table.columns.some((column) => column.name === table.key[0] && /^(smallint|integer|bigint)$/.test(column.type));

/** Whether `spans` can read a column. @param {Subject} subject */
export const holdsNames = ({ table, column }) =>
  holdsTokens(table) && hasColumn(table, "sent_id") && column.type === "text" && column.values?.length > 0;

/** @param {string} name */
export const identifier = (name) => `"${name.replaceAll('"', '""')}"`;

/** The condition that a row's key is `$1`, `$2` and so on. @param {Relation} table */
export const hasKey = (table) => table.key.map((name, index) => `${identifier(name)} = $${index + 1}`).join(" AND ");

/** For names that SQL takes as strings, for scripts, and for SQL that the user sees. @param {string} value */
export const literal = (value) => `'${value.replaceAll("'", "''")}'`;

/** A parameter takes the type of its place only in a single statement, and a literal does so in a script too. @param {unknown} value */
export const constant = (value) => (value === null ? "NULL" : literal(String(value)));

/** How `marginals`, `why` and `spans` name a column. It decides their result's types, so it is no parameter. @param {Subject} subject */
export const columnArguments = ({ table, column }) => `${literal(table.name)}, ${literal(column.name)}`;
