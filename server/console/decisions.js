// Labels, verdicts and names. Nobody overwrites what they have not seen, and each decision can be undone.

import { isUnanswered, refusal } from "./parts/messages.js";
import { asValue, isMismatch, read, swap } from "./stores.js";
import { pending, queued, saveInBackground } from "./writes.js";

/**
 * @typedef {import("./stores.js").Value} Value
 * @typedef {import("./stores.js").Store} Store
 * @typedef {{id: string, title: string, store: Store, key: unknown[], seen: Value, seenAt: number}} Slot A place for one value.
 *
 * @typedef {object} Decision Some values of one store, which are stored together or not at all.
 * @property {string} label
 * @property {string} address Of the page on which it was made.
 * @property {number} time
 * @property {Store} store
 * @property {{id: string, key: unknown[], title: string, from: Value, to: Value}[]} changes
 * @property {boolean} [isUndone]
 * @property {boolean} [isStuck] Its undo was refused, so Ctrl+Z passes over it.
 */

/** So many changes of the history outlast a reload. A browser has room for some ten times as many. */
const MOST_KEPT_CHANGES = 3000;

/** The decisions that this window has stored, in order. @type {Decision[]} */
export const history = JSON.parse(sessionStorage.getItem("history")) ?? [];
/** What writes have learned of slots, which a page may not have read back yet. @type {Map<string, {value: Value, isOwn: boolean, at: number}>} */
const learned = new Map();
let clock = 0;

/** Taken before a read that writes may overtake, it is the `seenAt` of that read's slots. */
export const now = () => clock;

/** @type {(store: Store, key: unknown[], title: string, seen: unknown, seenAt?: number) => Slot} */
export function slotOf(store, key, title, seen, seenAt = clock) {
  const id = JSON.stringify([store.table, store.column, key]);
  return { id, title, store, key, seen: asValue(seen), seenAt };
}

/** As far as this window knows. @type {(slot: Slot) => Value} */
export const stored = ({ id, seen, seenAt }) => (learned.get(id)?.at > seenAt ? learned.get(id).value : seen);

/** What it holds once the queue is through. @type {(slot: Slot) => Value} */
export function intended(slot) {
  const write = pending(slot.id);
  return write ? write.values.get(slot.id) : stored(slot);
}

/** @type {(slot: Slot, value: Value) => void} */
export const decideOne = (slot, value) => decide(labelOf(slot.title, value), [[slot, value]]);

/** @type {(title: string, value: Value) => string} */
export const labelOf = (title, value) => `${title} → ${value ?? "undecided"}`;

/** @type {(label: string, choices: [Slot, Value][]) => void} */
export function decide(label, choices) {
  if (choices.every(([slot, value]) => pending(slot.id) && intended(slot) === value)) return;
  const { write, changes } = writeOf(label, choices, () => decision && history.push(decision));
  const isChange = changes.some(({ from, to }) => from !== to);
  const decision = isChange && { label, address: location.hash, time: Date.now(), store: choices[0][0].store, changes };
  saveInBackground({ ...write, decision });
}

/** @param {Decision} decision */
export const canUndo = (decision) => !decision.isUndone && !queued().some(({ undoes }) => undoes === decision);

/** It may still be in the queue. @returns {Decision | undefined} */
export const lastUndoable = () =>
  [...history, ...queued().flatMap(({ decision }) => decision || [])].findLast((it) => canUndo(it) && !it.isStuck);

/** @param {Decision} decision */
export function undo(decision) {
  if (!canUndo(decision)) return;
  const choices = decision.changes.map(({ key, title, from, to }) => [slotOf(decision.store, key, title, to), from]);
  const { write, changes } = writeOf(`Undo ${decision.label}`, choices, () => (decision.isUndone = true));
  async function work(watch) {
    // What the decision replaced is known only once it has run.
    changes.forEach((change, index) => write.values.set(change.id, (change.to = decision.changes[index].from)));
    try {
      await write.work(watch);
    } catch (error) {
      decision.isStuck = !isUnanswered(error);
      throw error;
    }
  }
  saveInBackground({ ...write, work, undoes: decision });
}

/** @type {(label: string, choices: [Slot, Value][], onStored: () => void) => {write: import("./writes.js").Write, changes: Decision["changes"]}} */
function writeOf(label, choices, onStored) {
  const { store } = choices[0][0];
  const changes = choices.map(([slot, to]) => ({
    id: slot.id,
    key: slot.key,
    title: slot.title,
    from: intended(slot),
    to,
  }));
  /** What the user knows that each slot may hold. */
  const known = choices.map(([slot]) => new Set([intended(slot), stored(slot)]));
  /** After a try that had no reply, a slot that already holds its new value may have it from that try. */
  let mayBeStored = false;
  const isForeign = (value, index) => {
    const last = learned.get(changes[index].id);
    return value !== changes[index].to && !known[index].has(value) && !(last?.isOwn && last.value === value);
  };

  /** What the slots hold in place of what was expected, if the user has seen that. */
  async function reconsider(error, swaps, watch) {
    if (!isMismatch(error)) throw error;
    const held = await read(store, swaps, watch);
    if (held.includes(undefined)) throw refusal("Its row is gone.");
    if (held.every((value, index) => value === swaps[index].expected)) throw error;
    const foreign = held.findIndex(isForeign);
    changes.forEach((change, index) => {
      if (isForeign(held[index], index)) learned.set(change.id, { value: held[index], isOwn: false, at: ++clock });
      if (held[index] !== change.to || !mayBeStored) change.from = held[index];
      known[index].add(held[index]);
    });
    if (foreign < 0) return held;
    const act = held[foreign] === null ? "withdrawn it" : `chosen ${held[foreign]}`;
    throw refusal(`${changes.length > 1 ? `${changes[foreign].title}: ` : ""}Someone else has ${act}.`, "Overwrite");
  }

  async function work(watch, expected = changes.map(({ from }) => from)) {
    const swaps = changes.map(({ key, to }, index) => ({ key, to, expected: expected[index] }));
    try {
      await swap(store, swaps, watch);
    } catch (error) {
      mayBeStored ||= isUnanswered(error);
      return work(watch, await reconsider(error, swaps, watch));
    }
    changes.forEach(({ id, to }) => learned.set(id, { value: to, isOwn: true, at: ++clock }));
    onStored();
  }

  const values = new Map(changes.map(({ id, to }) => [id, to]));
  return { write: { id: String([...values.keys()]), label, values, work }, changes };
}

addEventListener("pagehide", () => {
  let changes = 0;
  const lastLost = history.findLastIndex((decision) => (changes += decision.changes.length) > MOST_KEPT_CHANGES);
  sessionStorage.setItem("history", JSON.stringify(history.slice(lastLost + 1)));
});
