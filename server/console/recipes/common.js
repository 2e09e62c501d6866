// What the recipes share.

import { literal, unusedName } from "../catalog.js";
import { field, select } from "../dom.js";
import { readable } from "../examples.js";

const NEW_KEY = "a new row number";

/** What comes after a model that has yet to learn. */
export const TRAIN_IT = ["Train it, and then see its", "results"];

/** @type {(name: string, on: {table: string, column: string}, kind: string, options?: object) => string} */
export function createModel(name, { table, column }, kind, options = {}) {
  const given = Object.entries(options).filter(([, value]) => value);
  const list = given.map(([option, value]) => `${option} = ${literal(value)}`).join(", ");
  return `CREATE MODEL ${readable(name)} ON ${readable(table)} (${readable(column)}) USING ${kind}${list && `\nWITH (${list})`}`;
}

/** The choice of a key, if the table has none, and the SQL that adds it. */
export function keyChoice(table, candidates) {
  if (table.key.length > 0) return { controls: [], sql: () => "" };
  const choice = select([...candidates, NEW_KEY]);
  const added = () =>
    choice.value === NEW_KEY
      ? `COLUMN ${unusedName(table.columns, "row_id")} BIGSERIAL PRIMARY KEY`
      : `PRIMARY KEY (${readable(choice.value)})`;
  return {
    controls: [field("Key", choice)],
    sql: () => `ALTER TABLE ${readable(table.name)} ADD ${added()};\n`,
  };
}

/** An uncertain column of this name that no model has, or else a new one. */
export function columnFor({ columns }, name) {
  const isFree = columns.some((column) => column.name === name && column.values?.length > 0 && !column.model);
  return isFree ? name : unusedName(columns, name);
}
