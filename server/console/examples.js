// Queries to start from, written for the tables at hand.

import { columnArguments, hasColumn, holdsTokens, identifier, literal, subjectsOf } from "./catalog.js";
import { isKeyword } from "./parts/editor.js";

const FIRST_MODEL = `CREATE TABLE person (name TEXT PRIMARY KEY, smokes BOOLEAN UNCERTAIN, cancer BOOLEAN UNCERTAIN);
INSERT INTO person VALUES ('Anna', true, NULL), ('Bob', NULL, NULL), ('Chris', false, NULL);
CREATE FACTOR smoking_causes_cancer AS SELECT 1.5 FROM person WHERE NOT smokes OR cancer;
SELECT name, probability FROM person WHERE cancer`;

/** A name in quotes only if it needs them. @param {string} name */
export const readable = (name) => (/^[a-z_][a-z0-9_]*$/.test(name) && !isKeyword(name) ? name : identifier(name));

/** @type {(catalog: import("./catalog.js").Relation[], isReader: boolean) => {title: string, sql: string}[]} */
export function examplesFor(catalog, isReader) {
  const subjects = subjectsOf(catalog);
  const subject = subjects.find(({ table }) => holdsTokens(table)) ?? subjects[0];
  if (subject) return examplesOn(subject);
  const browse = ({ name }) => ({ title: `Rows of ${name}`, sql: `SELECT * FROM ${readable(name)} LIMIT 100` });
  return [...catalog.slice(0, 3).map(browse), ...(isReader ? [] : [{ title: "A first model", sql: FIRST_MODEL }])];
}

/** @param {import("./catalog.js").Subject} subject */
function examplesOn({ table, column }) {
  const value = column.values.find((value) => /^(B-)?PER$|^true$/.test(value)) ?? column.values.at(-1);
  const written = column.type === "text" || !/^(true|false|-?\d+)$/.test(value) ? literal(value) : value;
  const rows = `FROM ${readable(table.name)}\nWHERE ${readable(column.name)} = ${written}`;
  const cells = columnArguments({ table, column });
  const hasTokens = holdsTokens(table);
  const shown = hasTokens ? "string" : table.key.map(readable).join(", ");
  return [
    {
      title: `Which are ${value}?`,
      sql: `SELECT ${shown}, probability, std_error\n${rows}\nORDER BY probability DESC LIMIT 100`,
    },
    { title: "How many?", sql: `SELECT count(*)\n${rows}` },
    hasTokens && {
      title: "By document, with intervals",
      sql: `SELECT doc_id, estimate(count(*)) AS tokens\n${rows}\nGROUP BY doc_id ORDER BY doc_id LIMIT 100`,
    },
    hasTokens &&
      hasColumn(table, "sent_id") && {
        title: "Doubtful names",
        sql: `SELECT text, kind, probability, std_error\nFROM spans(${cells})
WHERE probability BETWEEN 0.2 AND 0.9\nORDER BY text, probability DESC LIMIT 100`,
      },
    { title: "Most doubtful cells", sql: `SELECT *\nFROM marginals(${cells})\nORDER BY entropy DESC LIMIT 20` },
  ].filter(Boolean);
}
