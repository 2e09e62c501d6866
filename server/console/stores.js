// Where decisions are kept: as evidence, as verdicts, or as the names of relations. All are written by compare-and-set.

import { run } from "./api.js";
import { constant, identifier } from "./catalog.js";

/**
 * @typedef {string | null} Value Null is undecided.
 * @typedef {{kind: keyof KINDS, table: string, key: string[], column: string}} Store
 * @typedef {{key: unknown[], expected: Value, to: Value}} Swap
 * @typedef {import("./api.js").Watch} Watch
 */

export const [SAME, DIFFERENT] = ["Same", "Different"];
const DIVISION_BY_ZERO = "22012";

/** The condition that these columns hold one of the keys. @type {(columns: string[], keys: unknown[][]) => string} */
function among([column, ...others], keys) {
  const groups = [...Map.groupBy(keys, ([first]) => constant(first))];
  if (others.length === 0) return `${column} IN (${groups.map(([first]) => first)})`;
  const rests = (keys) => keys.map((key) => key.slice(1));
  return `(${groups.map(([first, keys]) => `${column} = ${first} AND ${among(others, rests(keys))}`).join(" OR ")})`;
}

const keysOf = (swaps) => swaps.map(({ key }) => key);

/** For a store that has a row only for what is decided. @param {string} isSwapped The condition on its rows. */
function replaceRows({ table, key, column }, swaps, isSwapped, stored = (value) => value) {
  const rows = swaps.filter(({ to }) => to !== null).map(({ key, to }) => `(${[...key, stored(to)].map(constant)})`);
  return [
    swaps.some(({ expected }) => expected !== null) && `DELETE FROM ${table} WHERE ${isSwapped}`,
    rows.length > 0 && `INSERT INTO ${table} (${key}, ${column}) VALUES ${rows}`,
  ];
}

/** Each takes a store whose names are quoted. `rows` is a query of keys and their values. */
const KINDS = {
  evidence: {
    hasEveryRow: true,
    rows: ({ table, key, column }) => `SELECT ${key}, observed(${column}) FROM ${table}`,
    write({ table, key, column }, swaps) {
      const byValue = [...Map.groupBy(swaps, ({ to }) => to)];
      const cases = byValue.map(([to, swaps]) => `WHEN ${among(key, keysOf(swaps))} THEN ${constant(to)}`);
      const value = byValue.length === 1 ? constant(swaps[0].to) : `CASE ${cases.join(" ")} END`;
      return [`UPDATE ${table} SET ${column} = ${value} WHERE ${among(key, keysOf(swaps))}`];
    },
  },
  // A verdict may name its two rows in either order.
  verdict: {
    rows: ({ table, key, column }) =>
      [key, key.toReversed()]
        .map((pair) => `SELECT ${pair}, CASE WHEN ${column} THEN '${SAME}' ELSE '${DIFFERENT}' END FROM ${table}`)
        .join(" UNION "),
    write(store, swaps) {
      const isPair = [store.key, store.key.toReversed()].map((pair) => among(pair, keysOf(swaps))).join(" OR ");
      return replaceRows(store, swaps, isPair, (verdict) => verdict === SAME);
    },
  },
  name: {
    rows: ({ table, key, column }) => `SELECT ${key}, ${column} FROM ${table}`,
    write: (store, swaps) => replaceRows(store, swaps, among(store.key, keysOf(swaps))),
  },
};

/** @type {(subject: import("./catalog.js").Subject) => Store} */
export const evidenceOf = ({ table, column }) => ({
  kind: "evidence",
  table: table.name,
  key: table.key,
  column: column.name,
});

/** @type {(table: import("./catalog.js").Relation) => Store} */
export const verdictsIn = ({ name }) => ({ kind: "verdict", table: name, key: ["a", "b"], column: "same" });

/** @type {(table: import("./catalog.js").Relation) => Store} */
export const namesIn = ({ name }) => ({ kind: "name", table: name, key: ["relation"], column: "name" });

/** @param {Store} store */
function sqlOf({ kind, table, key, column }) {
  const quoted = { table: identifier(table), key: key.map(identifier), column: identifier(column) };
  const aliases = key.map((_, index) => `k${index}`);
  const isAmong = (swaps) => among(aliases, keysOf(swaps));
  const from = (swaps) => `FROM (${KINDS[kind].rows(quoted)}) held (${aliases}, value) WHERE ${isAmong(swaps)}`;
  return { ...KINDS[kind], quoted, isAmong, from };
}

/** What each key holds, or undefined if its row is gone. @type {(store: Store, swaps: Swap[], watch: Watch) => Promise<(Value | undefined)[]>} */
export async function read(store, swaps, watch) {
  const { hasEveryRow, from } = sqlOf(store);
  const { rows } = await run(`SELECT * ${from(swaps)}`, [], watch);
  const held = new Map(rows.map((row) => [JSON.stringify(row.slice(0, -1)), asValue(row.at(-1))]));
  return swaps
    .map(({ key }) => JSON.stringify(key))
    .map((key) => (hasEveryRow || held.has(key) ? held.get(key) : null));
}

/** @type {(value: unknown) => Value} */
export const asValue = (value) => (value === null ? null : String(value));

/** Stores all the values if each key holds the expected one, and otherwise fails. @type {(store: Store, swaps: Swap[], watch: Watch) => Promise<unknown>} */
export function swap(store, swaps, watch) {
  const { hasEveryRow, write, quoted, isAmong, from } = sqlOf(store);
  const holds = ([expected, swaps]) => `${isAmong(swaps)} AND value IS NOT DISTINCT FROM ${constant(expected)}`;
  const isExpected = Array.from(
    Map.groupBy(swaps, (it) => it.expected),
    holds,
  ).join(" OR ");
  const rows = swaps.filter(({ expected }) => hasEveryRow || expected !== null).length;
  // SQL has no statement that asserts, so this one divides by its condition.
  const guard = `SELECT 1 / (count(*) = ${rows} AND count(*) FILTER (WHERE ${isExpected}) = ${rows})::int ${from(swaps)}`;
  const statements = ["BEGIN", `LOCK TABLE ${quoted.table}`, guard, ...write(quoted, swaps), "COMMIT"];
  return run(statements.filter(Boolean).join(";\n"), [], watch);
}

/** Whether a swap may have failed because a key held something else. */
export const isMismatch = (error) => error.code === DIVISION_BY_ZERO;
