// What can be asked of an uncertain column without writing SQL.

import {
  certainColumns,
  columnArguments,
  entitiesOn,
  hasColumn,
  holdsNames,
  holdsTokens,
  literal,
  partOf,
  relationNamed,
} from "./catalog.js";
import { readable } from "./examples.js";

/**
 * @typedef {import("./catalog.js").Subject} Subject
 * @typedef {{name: string, value: string, join: string}} Group A column to count by, as SQL over the table `t`.
 * @typedef {{name: string, title: string, sql: (by?: Group) => string, takesGroups?: boolean}} Question
 */

/** @type {(catalog: import("./catalog.js").Relation[], subject: Subject) => Question[]} */
export function questionsOn(catalog, subject) {
  if (subject.column.values.length === 0) return onClusters(subject);
  const names = subject.column.modelKind === "relations" && partOf(catalog, subject.column.model, "names");
  return [...(holdsNames(subject) ? onNames(subject) : []), ...onValues(subject, names)];
}

/** For tokens, the columns of their texts too. @type {(catalog: import("./catalog.js").Relation[], subject: Subject) => Group[]} */
export function groupsOf(catalog, { table }) {
  const useless = [...table.key, ...(holdsTokens(table) ? ["sent_id", "start", "stop"] : [])];
  const own = certainColumns(table).filter((name) => !useless.includes(name));
  const groups = own.map((name) => ({ name, value: ofTable(name), join: "" }));
  if (table.madeBy?.kind !== "tokens") return groups;
  const texts = relationNamed(catalog, table.madeBy.table);
  const join = ` JOIN ${readable(texts.name)} d ON d.${readable(texts.key[0])} = t.doc_id`;
  const others = certainColumns(texts).filter((name) => ![...texts.key, table.madeBy.column].includes(name));
  return [...others.map((name) => ({ name: `${texts.name}.${name}`, value: `d.${readable(name)}`, join })), ...groups];
}

const ofTable = (name) => `t.${readable(name)}`;
const ownColumns = (table) => certainColumns(table).map(ofTable).join(", ");

/** @type {(groups: (string | undefined)[], unit: string, from: string) => string} */
function totals(groups, unit, from) {
  const list = groups.filter(Boolean).join(", ");
  return `SELECT ${list}, estimate(count(*)) AS ${unit}\nFROM ${from}\nGROUP BY ${list} ORDER BY ${list}`;
}

/** @param {import("./catalog.js").Relation} [names] The names of its values, if they are relations. */
function onValues({ table, column }, names) {
  const named = (value) => (names ? ` LEFT JOIN ${readable(names.name)} n ON n.relation = ${value}` : "");
  const [rows, value] = [`${readable(table.name)} t`, ofTable(column.name)];
  const isRow = table.key.map((key) => `m.${readable(key)} = ${ofTable(key)}`).join(" AND ");
  return [
    {
      name: "totals",
      title: "How many rows have each value",
      takesGroups: true,
      sql: (by) => totals([by?.value, value, names && "n.name"], "total", rows + named(value) + (by?.join ?? "")),
    },
    {
      name: "rows",
      title: "Each row, with its likeliest value",
      sql: () =>
        `SELECT ${ownColumns(table)}, m.best AS ${readable(column.name)},${names ? " n.name," : ""} m.probability AS confidence
FROM ${rows} JOIN marginals(${columnArguments({ table, column })}) m ON ${isRow}${named("m.best")}
ORDER BY ${table.key.map(ofTable).join(", ")}`,
    },
  ];
}

function onNames(subject) {
  const { table } = subject;
  const spans = `spans(${columnArguments(subject)}) s`;
  const rows = ` JOIN ${readable(table.name)} t ON ${ofTable(table.key[0])} = s.first_tok`;
  const grouped = (from, by) => (by ? from + rows + by.join : from);
  const [hasFiles, entities] = [hasColumn(table, "file"), entitiesOn(subject)];
  const mentions = (name, from) => (by) => {
    const list = [by?.value, name, "s.kind"].filter(Boolean).join(", ");
    return `SELECT ${list}, estimate(count(*)) AS mentions\nFROM ${grouped(from, by)}
GROUP BY ${list} HAVING probability > 0.5 ORDER BY ${by ? `${by.value}, ` : ""}mentions DESC, ${name}`;
  };
  return [
    {
      name: "kinds",
      title: "How many names of each kind",
      takesGroups: true,
      sql: (by) => totals([by?.value, "s.kind"], "names", grouped(spans, by)),
    },
    entities && {
      name: "entities",
      title: "How often each entity is mentioned",
      takesGroups: true,
      sql: mentions("s.name", `${readable(entities.name)} s`),
    },
    { name: "mentions", title: "How often each name is written", takesGroups: true, sql: mentions("s.text", spans) },
    {
      name: "names",
      title: "Each name that is more likely than not",
      sql: () => `SELECT ${hasFiles ? "t.file, " : ""}s.doc_id, s.first_tok, s.text, s.kind, probability, std_error
FROM ${spans}${hasFiles ? rows : ""}\nWHERE probability > 0.5 ORDER BY s.first_tok`,
    },
  ].filter(Boolean);
}

function onClusters({ table, column }) {
  const key = ofTable(table.key[0]);
  const resolved = `${readable(table.name)} t JOIN resolve(${literal(table.name)}) r (own, entity_id, confidence) ON r.own = ${key}`;
  return [
    {
      name: "entities",
      title: "One row for each entity",
      sql: () => `SELECT * FROM consolidate(${literal(table.name)}) ORDER BY entity_id`,
    },
    {
      name: "rows",
      title: "Each row, with its entity",
      sql: () =>
        `SELECT r.entity_id, r.confidence, ${ownColumns(table)}\nFROM ${resolved}\nORDER BY r.entity_id, ${key}`,
    },
    {
      name: "totals",
      title: "How many entities",
      sql: () => `SELECT estimate(count(DISTINCT ${readable(column.name)})) AS entities FROM ${readable(table.name)}`,
    },
  ];
}
