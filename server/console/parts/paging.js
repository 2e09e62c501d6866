// Which page of which document the address names, and the way to the others.

import { records, run } from "../api.js";
import { hasColumn, identifier } from "../catalog.js";
import { field, linkButton, select } from "../dom.js";
import { documentAddress, fileOf } from "./finder.js";

const TOKENS_PER_PAGE = 1500;

/**
 * @typedef {import("../catalog.js").Subject} Subject
 *
 * @typedef {object} Place
 * @property {unknown} document Null if the table is empty.
 * @property {unknown} before The document before it, or null.
 * @property {unknown} after
 * @property {{first: number | string, last: number | string, file: string | null}[]} pages The keys at the ends of each.
 * @property {number} page
 */

/** Without a document in the address, the first. @type {(subject: Subject, address: URLSearchParams, signal: AbortSignal) => Promise<Place>} */
export async function locate({ table }, address, signal) {
  const from = `FROM ${identifier(table.name)}`;
  const document = address.get("document") ?? (await run(`SELECT min(doc_id) ${from}`, [], { signal })).rows[0][0];
  const around = `SELECT max(doc_id) FILTER (WHERE doc_id < $1) AS before, min(doc_id) FILTER (WHERE doc_id > $1) AS after ${from}`;
  const [[neighbours], pages] = await Promise.all(
    [around, pagesQuery(table)].map((sql) => records(sql, [document], { signal })),
  ).catch((error) => {
    // SQLSTATE class 22: the address holds no value of `doc_id`.
    if (error.code?.startsWith("22")) return [[{ before: null, after: null }], []];
    throw error;
  });
  const token = /^-?\d+$/.exec(address.get("token"))?.[0];
  const page = token ? pages.findLastIndex(({ first }) => BigInt(first) <= BigInt(token)) : 0;
  return { document, ...neighbours, pages, page: Math.max(0, page) };
}

/** A sentence is on the page of its first token, unless it is longer than a page. */
function pagesQuery(table) {
  const [key, sentence] = [identifier(table.key[0]), hasColumn(table, "sent_id") ? "sent_id" : "doc_id"];
  return `SELECT min(key) AS first, max(key) AS last, ${fileOf(table)} AS file
    FROM (SELECT *, CASE WHEN count(*) OVER same > ${TOKENS_PER_PAGE} THEN place ELSE min(place) OVER same END / ${TOKENS_PER_PAGE} AS page
          FROM (SELECT ${key} AS key, ${sentence} AS sentence, ${hasColumn(table, "file") ? "file," : ""}
                       row_number() OVER (ORDER BY ${key}) - 1 AS place
                FROM ${identifier(table.name)} WHERE doc_id = $1) numbered
          WINDOW same AS (PARTITION BY sentence)) paged
    GROUP BY page ORDER BY 1`;
}

/** `kept` stays in the address within the document. @type {(subject: Subject, place: Place, kept: object) => import("../dom.js").Child} */
export function navigation(subject, { document, before, after, pages, page }, kept) {
  const toPage = (page) => pages[page] && documentAddress(subject, { document, token: pages[page].first, ...kept });
  const toDocument = (document) => document !== null && documentAddress(subject, { document });
  const numbers = pages.map((_, index) => `${index + 1} of ${pages.length}`);
  const choice = select(numbers, { onchange: () => (location.hash = toPage(choice.selectedIndex)) });
  choice.selectedIndex = page;
  return [
    linkButton("‹ Previous", toPage(page - 1) ?? toDocument(before)),
    linkButton("Next ›", toPage(page + 1) ?? toDocument(after)),
    pages.length > 1 && field("Page", choice),
  ];
}
