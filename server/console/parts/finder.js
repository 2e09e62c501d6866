// The documents of a table of tokens: all of them, or those with a name or a phrase.

import { records } from "../api.js";
import { hasColumn, identifier } from "../catalog.js";
import { addressOf, card, element, link, linkButton } from "../dom.js";
import { counted, text } from "../format.js";
import { note } from "./messages.js";
import { readContexts } from "./context.js";
import { namesOf } from "./subject.js";
import { taskIn } from "./task.js";

const PORTION = 30;
/** Of a longer phrase, only these first words are looked for. */
const MOST_WORDS = 6;

/** @typedef {import("../catalog.js").Subject} Subject */

/** @type {(subject: Subject, parameters: object) => string} */
export const documentAddress = (subject, parameters) => addressOf("documents", { ...namesOf(subject), ...parameters });

/** @type {(document: unknown, file?: string | null) => string} */
export const documentTitle = (document, file) => `Document ${text(document)}${file ? ` · ${file}` : ""}`;

/** An aggregate of a document's tokens. @param {import("../catalog.js").Relation} table */
export const fileOf = (table) => (hasColumn(table, "file") ? "min(file::text)" : "NULL::text");

/** @type {(subject: Subject, sought: string) => HTMLElement} */
export function searchForm(subject, sought) {
  const input = element("input", {
    type: "search",
    value: sought,
    placeholder: "Name, word or phrase",
    "aria-label": "Find a document",
  });
  function onsubmit(event) {
    event.preventDefault();
    location.hash = documentAddress(subject, { find: input.value.trim() });
  }
  return element("form", { class: "field", role: "search", onsubmit }, input, element("button", {}, "Find"));
}

/** @type {(subject: Subject, sought: string, offset: number, signal: AbortSignal) => HTMLElement} */
export function foundCard(subject, sought, offset, signal) {
  const list = element("div");
  taskIn(list, signal).read("Searching", async (watch) => {
    const found = await search(subject, sought, offset, watch);
    if (found.length === 0)
      return note(sought ? `No document has “${sought}” in its name or its text.` : "The table has no rows.");
    const shown = found.slice(0, PORTION);
    const contexts = await readContexts(
      subject.table,
      shown.map(({ doc_id, hit, first }) => ({ doc_id, key: hit ?? first, isMarked: hit !== null })),
      watch,
    );
    const view = ({ doc_id, file, tokens, labelled, hit, hits }, index) => {
      const figures = [
        hits && `${counted(hits, "time")}`,
        counted(tokens, "token"),
        labelled && `${labelled.toLocaleString("en")} labelled`,
      ];
      return element(
        "div",
        { class: "listed" },
        link(documentTitle(doc_id, file), documentAddress(subject, { document: doc_id, token: hit })),
        element("small", {}, figures.filter(Boolean).join(" · ")),
        element("p", { class: "context" }, contexts[index]),
      );
    };
    const from = (offset) => documentAddress(subject, { find: sought, offset });
    const [earlier, later] = [
      offset > 0 && from(Math.max(0, offset - PORTION)),
      found.length > PORTION && from(offset + PORTION),
    ];
    const paging = element(
      "footer",
      { class: "actions toolbar" },
      linkButton("‹ Earlier", earlier),
      linkButton("Later ›", later),
    );
    return [shown.map(view), (earlier || later) && paging];
  });
  return card(sought ? `Documents with “${sought}”` : "All documents", null, list);
}

/** Those whose name fits come first, and then those that have the phrase most often. */
function search({ table, column }, sought, offset, watch) {
  const [rows, key] = [identifier(table.name), identifier(table.key[0])];
  const words = sought.split(/\s+/).slice(0, MOST_WORDS);
  const joins = words
    .slice(1)
    .map((_, index) => `JOIN ${rows} w${index + 1} ON w${index + 1}.${key} = w0.${key} + ${index + 1}`);
  const isPhrase = words.map((_, index) => `lower(w${index}.string) = lower($${index + 2})`).join(" AND ");
  const isNamed = "coalesce(d.doc_id::text = $1 OR strpos(lower(d.file), lower($1)) > 0, false)";
  return records(
    `SELECT d.*, h.hit, h.hits
     FROM (SELECT doc_id, ${fileOf(table)} AS file, min(${key}) AS first, count(*) AS tokens,
                  count(observed(${identifier(column.name)})) AS labelled FROM ${rows} GROUP BY doc_id) d
     LEFT JOIN (SELECT w0.doc_id, min(w0.${key}) AS hit, count(*) AS hits FROM ${rows} w0 ${joins.join(" ")}
                WHERE ${isPhrase} GROUP BY w0.doc_id) h ON h.doc_id = d.doc_id
     WHERE $1 = '' OR ${isNamed} OR h.hits > 0
     ORDER BY ${isNamed} DESC, h.hits DESC NULLS LAST, d.doc_id LIMIT ${PORTION + 1} OFFSET ${offset}`,
    [sought, ...words],
    watch,
  );
}
