// Evidence and verdicts. Each is stored by compare-and-set, so that nobody overwrites what they have not seen.

import { run } from "./api.js";
import { hasKey, identifier } from "./catalog.js";
import { refusal } from "./parts/messages.js";
import { pending, saveInBackground } from "./writes.js";

/**
 * @typedef {string | null} Value Null is undecided.
 * @typedef {import("./api.js").Watch} Watch
 *
 * @typedef {object} Decision
 * @property {string} id
 * @property {string} title
 * @property {Value} stored As it was last seen.
 * @property {(from: Value, to: Value, watch: Watch) => Promise<boolean>} swap False unless it held `from`.
 * @property {(watch: Watch) => Promise<Value | undefined>} read Undefined if its row is gone.
 */

/** What this window last stored, by id. A page may not have read that back yet. @type {Map<string, Value>} */
const own = new Map();

/** What it holds once the queue is through. @param {Decision} decision */
export function intended({ id, stored }) {
  const write = pending(id);
  return write ? write.value : stored;
}

/** @type {(decision: Decision, value: Value) => void} */
export function decide(decision, value) {
  const { id, title, swap, read } = decision;
  if (pending(id)?.value === value) return;
  let seen = decision.stored;
  async function work(watch) {
    let expected = seen;
    while (expected === value || !(await swap(expected, value, watch))) {
      const stored = await read(watch);
      if (stored === value) break;
      if (stored === undefined || stored === expected) throw refusal("Its row is gone.");
      if (stored !== own.get(id)) {
        seen = decision.stored = stored;
        throw refusal(`Someone else has ${stored === null ? "withdrawn it" : `chosen ${stored}`}.`, "Overwrite");
      }
      expected = stored;
    }
    own.set(id, (decision.stored = value));
  }
  saveInBackground({ id, value, label: `${title} → ${value ?? "undecided"}`, work });
}

const asValue = (value) => (value === null || value === undefined ? value : String(value));
const changesRows = async (sql, params, watch) => !(await run(sql, params, watch)).command.endsWith(" 0");

/** @type {(subject: import("./catalog.js").Subject, key: unknown[], title: string, observed: unknown) => Decision} */
export function evidenceOn({ table, column }, key, title, observed) {
  const [rows, cell] = [identifier(table.name), identifier(column.name)];
  const isRow = hasKey(table);
  return {
    id: JSON.stringify([table.name, column.name, key]),
    title,
    stored: asValue(observed),
    swap(from, to, watch) {
      const [holds, params] = from === null ? ["IS NULL", [to]] : [`= $${key.length + 2}`, [to, from]];
      const sql = `UPDATE ${rows} SET ${cell} = $${key.length + 1} WHERE ${isRow} AND observed(${cell}) ${holds}`;
      return changesRows(sql, [...key, ...params], watch);
    },
    read: async (watch) =>
      asValue((await run(`SELECT observed(${cell}) FROM ${rows} WHERE ${isRow}`, key, watch)).rows[0]?.[0]),
  };
}

export const [SAME, DIFFERENT] = ["Same", "Different"];
const asVerdict = (same) => (same === undefined ? null : same ? SAME : DIFFERENT);

/**
 * @param {import("./catalog.js").Relation} table
 * @param {import("./catalog.js").Relation} verdicts
 * @param {unknown[]} keys Of two rows, which a stored verdict may name in either order.
 * @param {boolean} [same]
 * @returns {Decision}
 */
export function verdictOn(table, verdicts, keys, same) {
  const [rows, key, judged] = [table.name, table.key[0], verdicts.name].map(identifier);
  const isPair = "(a = $1 AND b = $2 OR a = $2 AND b = $1)";
  const insert = `INSERT INTO ${judged} (a, b, same) SELECT x.${key}, y.${key}, $3 FROM ${rows} x, ${rows} y
                  WHERE x.${key} = $1 AND y.${key} = $2 AND NOT EXISTS (SELECT 1 FROM ${judged} WHERE ${isPair})`;
  const update = `UPDATE ${judged} SET same = $3 WHERE ${isPair} AND same <> $3`;
  const remove = `DELETE FROM ${judged} WHERE ${isPair} AND same = $3`;
  return {
    id: JSON.stringify([verdicts.name, keys]),
    title: `Rows ${keys.join(" and ")}`,
    stored: asVerdict(same),
    swap: (from, to, watch) =>
      changesRows(from === null ? insert : to === null ? remove : update, [...keys, (to ?? from) === SAME], watch),
    read: async (watch) =>
      asVerdict((await run(`SELECT same FROM ${judged} WHERE ${isPair}`, keys, watch)).rows[0]?.[0]),
  };
}
