// What the members of a cluster column are to a person: the rows of its table, or the names that `entities` has grouped.

import { run } from "./api.js";
import { certainColumns, constant, identifier, partOf, subjectOf } from "./catalog.js";
import { element, link } from "./dom.js";
import { text } from "./format.js";
import { readContexts } from "./parts/context.js";
import { documentAddress } from "./parts/finder.js";
import { namesOf } from "./parts/subject.js";

/**
 * @typedef {object} Members
 * @property {string} noun
 * @property {string[]} headings
 * @property {string} list A query of each one's `key` in verdicts, its row's key as `own`, its `text`, and whether it `stands_for` that row.
 * @property {string} counted Where clusters are counted.
 * @property {import("./catalog.js").Relation} [verdicts]
 * @property {object} results The address of the question that lists the entities.
 * @property {(keys: unknown[], watch: import("./api.js").Watch) => Promise<unknown[][]>} read Each row starts with its key.
 */

/** @type {(catalog: import("./catalog.js").Relation[], subject: import("./catalog.js").Subject) => Members} */
export const membersOf = (catalog, subject) =>
  subject.table.madeBy?.kind === "entities" ? spellings(catalog, subject.table.madeBy) : rows(catalog, subject);

/** The compared columns come first. */
function rows(catalog, { table, column }) {
  const pairs = partOf(catalog, column.model, "pairs");
  const isCompared = (name) => Boolean(pairs?.columns.some((level) => level.name === `${name}_level`));
  const shown = certainColumns(table).filter((name) => name !== table.key[0]);
  const headings = [table.key[0], ...shown.toSorted((a, b) => isCompared(b) - isCompared(a))];
  const [name, columns, key] = [identifier(table.name), headings.map(identifier), identifier(table.key[0])];
  return {
    noun: "row",
    headings,
    list: `SELECT ${key} AS key, ${key} AS own, concat_ws(' ', ${columns}) AS text, true AS stands_for FROM ${name}`,
    counted: name,
    verdicts: partOf(catalog, column.model, "verdicts"),
    results: namesOf({ table, column }),
    read: async (keys, watch) =>
      (await run(`SELECT ${columns} FROM ${name} WHERE ${key} IN (${keys.map(constant)})`, [], watch)).rows,
  };
}

/** The first mention of each spelling in each group. A verdict is about the likeliest name at its token. */
function spellings(catalog, model) {
  const labels = subjectOf(catalog, model);
  const [spans, mentions] = ["spans", "mentions"].map((part) => identifier(`${model.name}_${part}`));
  async function read(keys, watch) {
    const sql = `SELECT first_tok, doc_id, text, kind FROM ${spans} WHERE rank = 1 AND first_tok IN (${keys.map(constant)})`;
    const { rows } = await run(sql, [], watch);
    const places = rows.map(([key, doc_id]) => ({ key, doc_id, isMarked: true }));
    const contexts = await readContexts(labels.table, places, watch);
    const source = (token, document) => link(text(document), documentAddress(labels, { document, token }));
    return rows.map(([key, document, name, kind], index) => [
      key,
      name,
      kind,
      source(key, document),
      element("span", { class: "context" }, contexts[index]),
    ]);
  }
  return {
    noun: "name",
    headings: ["token", "name", "kind", "document", "context"],
    list: `SELECT min(first_tok) AS key, group_id AS own, text,
                  row_number() OVER (PARTITION BY group_id ORDER BY count(*) DESC, text) = 1 AS stands_for
           FROM ${spans} JOIN ${mentions} USING (first_tok, last_tok, kind) WHERE is_likely GROUP BY group_id, text`,
    counted: identifier(model.name),
    verdicts: partOf(catalog, model.name, "verdicts"),
    results: { ...namesOf(labels), question: "entities" },
    read,
  };
}
