// Cells to settle one after another, beside the inspector.

import { run } from "../api.js";
import { certainColumns, columnArguments, holdsTokens, identifier } from "../catalog.js";
import { decideOne, intended, now, slotOf } from "../decisions.js";
import { button, card, element, fill, isFocusFree, link } from "../dom.js";
import { text } from "../format.js";
import { evidenceOf } from "../stores.js";
import { onQueueChange, onWriteEnd, pending, queued } from "../writes.js";
import { probabilityBar } from "./bar.js";
import { readContexts } from "./context.js";
import { documentAddress } from "./finder.js";
import { createInspector } from "./inspector.js";
import { note } from "./messages.js";
import { valueChip } from "./subject.js";
import { taskIn } from "./task.js";

/**
 * @typedef {object} Order Which cells are queued, as SQL over the table `t` and its marginals `m`.
 * @property {string} title
 * @property {string} [join]
 * @property {string} [where]
 * @property {string} by
 * @property {string} empty What to say if there is none.
 */

const QUEUE_LENGTH = 20;
/** So many settled cells stay in the list, where a slip can be mended. */
const MOST_SETTLED = 5;

/** @type {(subject: import("../catalog.js").Subject, order: Order, signal: AbortSignal) => object} */
export function createQueue(subject, order, signal) {
  const list = element("div");
  const task = taskIn(list, signal);
  const inspector = createInspector(subject, signal);
  /** `selected` is one past the end while more cells are awaited. */
  let [cells, selected] = [[], 0];
  let [isReading, isStale] = [false, false];

  function select(index, shouldFocus = true) {
    selected = index;
    cells.forEach(({ node }, other) => (node.tabIndex = other === index ? 0 : -1));
    if (shouldFocus) (cells[index] ?? cells.at(-1))?.node.focus();
    if (cells[index]) inspect(cells[index]);
    else if (isStale || queued().length > 0) inspector.clear("Waiting for more cells. Until then, keys label nothing.");
    else inspector.clear("There is nothing to label.");
  }

  function inspect(cell) {
    // It moves on at once, so that the cell that a key acts on never depends on how long a write takes.
    function choose(value) {
      decideOne(cell.evidence, value);
      if (cells.includes(cell)) select(cells.indexOf(cell) + (isSettled(cell) ? 1 : 0));
    }
    const tools = cell.address && link("Open in its document", cell.address);
    inspector.show({ title: cell.evidence.title, cells: [cell], choose, tools });
  }

  function onUndo({ changes }) {
    const index = cells.findIndex(({ evidence }) => evidence.id === changes[0].id);
    if (index >= 0) select(index);
  }

  function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    if (cells[selected + step]) select(selected + step);
  }

  function withNode(found) {
    const cell = { ...found, state: element("span", { class: "state" }) };
    const content = [element("span", { class: "context" }, cell.context), cell.state];
    cell.node = button(content, () => select(cells.indexOf(cell)), { class: "queued" });
    return cell;
  }

  function showState({ node, state, evidence, best, runner_up, probability, error }) {
    const value = intended(evidence);
    const status = value === null ? "open" : pending(evidence.id) ? "saving…" : "evidence";
    if (state.dataset.shown === `${status} ${value}`) return;
    state.dataset.shown = `${status} ${value}`;
    node.classList.toggle("decided", value !== null);
    const rivals = [valueChip(subject, best), runner_up !== null && [" or ", valueChip(subject, runner_up)]];
    if (value === null) fill(state, element("small", {}, rivals), probabilityBar(probability, error));
    else fill(state, element("small", {}, valueChip(subject, value)), element("small", {}, status));
  }

  /** The cells down to the selected one stay as they are. Those below it are the first in order now. */
  function showQueue({ found, notices = [] }) {
    const forgotten = cells.slice(0, selected).filter(isSettled).slice(0, -MOST_SETTLED);
    const kept = cells.slice(0, selected + 1).filter((cell) => !forgotten.includes(cell));
    const isNew = ({ evidence }) => !kept.some((cell) => cell.evidence.id === evidence.id);
    const fresh = found.filter((cell) => isNew(cell) && !isSettled(cell)).slice(0, QUEUE_LENGTH);
    [cells, selected] = [[...kept, ...fresh.map(withNode)], selected - forgotten.length];
    cells.forEach(showState);
    const nodes = cells.map(({ node }) => node);
    const remarks = [...(found.length === 0 ? [order.empty] : []), ...notices].map((remark) => note(remark));
    fill(list, element("div", { onkeydown }, nodes), remarks);
    select(selected, isFocusFree());
  }

  async function refill(watch) {
    try {
      const queue = await readQueue(subject, order, QUEUE_LENGTH + selected, watch);
      return () => showQueue(queue);
    } catch (error) {
      // The error takes the place of the list, and no key may label a cell that is not on show.
      [cells, selected] = [[], 0];
      inspector.clear("There is nothing to label.");
      throw error;
    }
  }

  /** A read that is under way is left to end, or steady typing would never let one. */
  async function refresh() {
    isStale = true;
    if (isReading) return;
    isReading = true;
    while (isStale && !signal.aborted) {
      isStale = false;
      await task.read("Sampling", refill);
    }
    isReading = false;
  }

  onQueueChange(() => cells.forEach(showState), signal);
  onWriteEnd(refresh, signal);
  refresh();
  const keys = element("small", {}, "↑ ↓ move, a digit sets a value and moves on");
  const node = element("div", { class: "inspecting" }, card(order.title, keys, list), inspector.node);
  return { node, refresh, onUndo };
}

const isSettled = (cell) => intended(cell.evidence) !== null;

async function readQueue(subject, { join = "", where = "true", by }, length, watch) {
  const { table } = subject;
  const [isToken, seenAt] = [holdsTokens(table), now()];
  const described = isToken ? ["string", "doc_id"] : certainColumns(table).filter((name) => !table.key.includes(name));
  // Numbered aliases, since the table's own columns may have any name.
  const own = [...table.key, ...described].map((name, index) => `t.${identifier(name)} AS c${index}`);
  const { rows, notices, worlds } = await run(
    `SELECT m.best, m.runner_up, m.probability, ${own}
     FROM marginals(${columnArguments(subject)}) m JOIN ${identifier(table.name)} t
       ON ${table.key.map((name) => `m.${identifier(name)} = t.${identifier(name)}`).join(" AND ")} ${join}
     WHERE m.observed IS NULL AND ${where} ORDER BY ${by}, c0 LIMIT ${length}`,
    [],
    watch,
  );
  const cells = rows.map(([best, runner_up, probability, ...values]) => {
    const [key, details] = [values.slice(0, table.key.length), values.slice(table.key.length)];
    const title = isToken ? details[0] : key.join(", ");
    const detail = (value, index) => value !== null && [" ", element("small", {}, described[index]), " ", text(value)];
    const context = [element("mark", {}, title), details.map(detail)];
    return {
      best,
      runner_up,
      probability,
      // `marginals` gives none. This is that of independent worlds.
      error: worlds > 1 ? Math.sqrt((probability * (1 - probability)) / worlds) : 0,
      key,
      details,
      context,
      evidence: slotOf(evidenceOf(subject), key, title, null, seenAt),
    };
  });
  return { found: isToken ? await inContext(subject, cells, watch) : cells, notices };
}

async function inContext(subject, cells, watch) {
  const places = cells.map(({ key: [key], details: [, doc_id] }) => ({ key, doc_id, isMarked: true }));
  const contexts = await readContexts(subject.table, places, watch);
  return places.map(({ key, doc_id }, index) => ({
    ...cells[index],
    context: contexts[index],
    address: documentAddress(subject, { document: doc_id, token: key }),
  }));
}
