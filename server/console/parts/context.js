// Tokens among their neighbours.

import { records } from "../api.js";
import { identifier } from "../catalog.js";
import { element } from "../dom.js";
import { gap } from "../format.js";

const CONTEXT_TOKENS = 8;

/**
 * @param {import("../catalog.js").Relation} table
 * @param {{doc_id: unknown, key: number | string, isMarked: boolean}[]} places
 * @param {import("../api.js").Watch} watch
 * @returns {Promise<import("../dom.js").Child[]>} One for each place.
 */
export async function readContexts(table, places, watch) {
  if (places.length === 0) return [];
  const key = identifier(table.key[0]);
  const isNear = places.map((_, index) => `${key} BETWEEN $${2 * index + 1} AND $${2 * index + 2}`).join(" OR ");
  const bounds = places.flatMap((place) =>
    [-CONTEXT_TOKENS, CONTEXT_TOKENS].map((step) => String(BigInt(place.key) + BigInt(step))),
  );
  const tokens = await records(
    `SELECT ${key} AS key, doc_id, string FROM ${identifier(table.name)} WHERE ${isNear} ORDER BY 1`,
    bounds,
    watch,
  );
  return places.map((place) => {
    const distance = (token) => Number(BigInt(token.key) - BigInt(place.key));
    const near = tokens.filter((token) => token.doc_id === place.doc_id && Math.abs(distance(token)) <= CONTEXT_TOKENS);
    const word = (token) =>
      place.isMarked && distance(token) === 0 ? element("mark", {}, token.string) : token.string;
    return near.map((token, index) => [word(token), gap(token.string, near[index + 1]?.string)]);
  });
}
