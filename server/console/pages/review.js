// The most doubtful cells, to settle one after another.

import { records } from "../api.js";
import { columnArguments, holdsTokens, identifier, subjectsOf } from "../catalog.js";
import { evidenceOn, intended } from "../decisions.js";
import { button, card, element, fill, isFocusFree } from "../dom.js";
import { gap, text } from "../format.js";
import { probabilityBar } from "../parts/bar.js";
import { createInspector } from "../parts/inspector.js";
import { note, nothingYet } from "../parts/messages.js";
import { chooseSubject, valueChip } from "../parts/subject.js";
import { taskIn } from "../parts/task.js";
import { onQueueChange, onWriteEnd, pending } from "../writes.js";

const QUEUE_LENGTH = 20;
/** So many settled cells stay in the list, where a slip can be mended. */
const MOST_SETTLED = 5;
const CONTEXT_TOKENS = 6;

/** @param {import("../main.js").Context} context */
export function reviewPage({ catalog, address, signal }) {
  const subjects = subjectsOf(catalog);
  const advice = "Once a table has an UNCERTAIN column, its most doubtful cells queue up here.";
  if (subjects.length === 0) return nothingYet("Nothing to review", advice, "#query", "Declare a table");
  const { subject, chooser } = chooseSubject("review", subjects, address);

  const list = element("div");
  const task = taskIn(list, signal);
  const inspector = createInspector(subject, signal, moveOnFrom);
  /** `selected` is one past the end while more cells are awaited. */
  let [cells, selected] = [[], 0];

  function select(index, shouldFocus = true) {
    selected = index;
    cells.forEach(({ node }, other) => (node.tabIndex = other === index ? 0 : -1));
    if (shouldFocus) (cells[index] ?? cells.at(-1))?.node.focus();
    if (cells[index]) inspector.show(cells[index]);
    else inspector.clear("No cell is selected.");
  }

  // At once, so that the cell that a key acts on never depends on how long a write takes.
  function moveOnFrom(cell) {
    if (cells.includes(cell)) select(cells.indexOf(cell) + (isSettled(cell) ? 1 : 0));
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

  function showState({ node, state, evidence, best, runner_up, probability }) {
    const value = intended(evidence);
    const status = value === null ? "open" : pending(evidence.id) ? "saving…" : "evidence";
    if (state.dataset.shown === `${status} ${value}`) return;
    state.dataset.shown = `${status} ${value}`;
    node.classList.toggle("decided", value !== null);
    const rivals = [valueChip(subject, best), runner_up !== null && [" or ", valueChip(subject, runner_up)]];
    if (value === null) fill(state, element("small", {}, rivals), probabilityBar(probability));
    else fill(state, element("small", {}, valueChip(subject, value)), element("small", {}, status));
  }

  /** The cells down to the selected one stay as they are. Those below it are the most doubtful now. */
  function showQueue(found) {
    const forgotten = cells.slice(0, selected).filter(isSettled).slice(0, -MOST_SETTLED);
    const kept = cells.slice(0, selected + 1).filter((cell) => !forgotten.includes(cell));
    const isNew = ({ evidence }) => !kept.some((cell) => cell.evidence.id === evidence.id);
    const fresh = found.filter((cell) => isNew(cell) && !isSettled(cell)).slice(0, QUEUE_LENGTH);
    [cells, selected] = [[...kept, ...fresh.map(withNode)], selected - forgotten.length];
    cells.forEach(showState);
    const nodes = cells.map(({ node }) => node);
    fill(list, element("div", { onkeydown }, nodes), found.length === 0 && note("No cell is in doubt."));
    select(selected, isFocusFree());
  }

  const refresh = () =>
    task.read("Sampling", async (watch) => {
      const found = await readQueue(subject, QUEUE_LENGTH + selected, watch);
      return () => showQueue(found);
    });

  onQueueChange(() => cells.forEach(showState), signal);
  onWriteEnd(refresh, signal);
  refresh();
  const keys = element("small", {}, "↑ ↓ move, a digit sets a value and moves on");
  return element(
    "div",
    { class: "stack" },
    element("div", { class: "toolbar" }, chooser),
    element("div", { class: "inspecting" }, card("Most doubtful first", keys, list), inspector.node),
  );
}

const isSettled = (cell) => intended(cell.evidence) !== null;

async function readQueue({ table, column }, length, watch) {
  const isToken = holdsTokens(table);
  const others = table.columns
    .filter(({ name, values }) => !values && !table.key.includes(name))
    .map(({ name }) => name);
  const described = isToken ? ["string", "doc_id"] : others;
  // Numbered aliases, since the table's own columns may have any name.
  const own = [...table.key, ...described];
  const rows = await records(
    `SELECT ${own.map((name, index) => `t.${identifier(name)} AS c${index}`)}, m.best, m.runner_up, m.probability
     FROM marginals(${columnArguments({ table, column })}) m JOIN ${identifier(table.name)} t
       ON ${table.key.map((name) => `m.${identifier(name)} = t.${identifier(name)}`).join(" AND ")}
     WHERE m.observed IS NULL AND m.entropy > 0 ORDER BY m.entropy DESC, c0 LIMIT ${length}`,
    [],
    watch,
  );
  const cells = rows.map((row) => {
    const values = own.map((_, index) => row[`c${index}`]);
    const [key, details] = [values.slice(0, table.key.length), values.slice(table.key.length)];
    const title = isToken ? details[0] : key.join(", ");
    const detail = (value, index) => value !== null && [" ", element("small", {}, described[index]), " ", text(value)];
    const context = [element("mark", {}, title), details.map(detail)];
    return { ...row, key, details, context, evidence: evidenceOn({ table, column }, key, title, null) };
  });
  return isToken && cells.length > 0 ? inContext(table, cells, watch) : cells;
}

/** Sets each token among its neighbours. */
async function inContext(table, cells, watch) {
  const key = identifier(table.key[0]);
  const isNear = cells.map((_, index) => `${key} BETWEEN $${2 * index + 1} AND $${2 * index + 2}`).join(" OR ");
  const bounds = cells.flatMap((cell) =>
    [-CONTEXT_TOKENS, CONTEXT_TOKENS].map((step) => String(BigInt(cell.key[0]) + BigInt(step))),
  );
  const tokens = await records(
    `SELECT ${key} AS key, doc_id, string FROM ${identifier(table.name)} WHERE ${isNear} ORDER BY 1`,
    bounds,
    watch,
  );
  return cells.map((cell) => {
    const distance = (token) => Number(BigInt(token.key) - BigInt(cell.key[0]));
    const near = tokens.filter(
      (token) => token.doc_id === cell.details[1] && Math.abs(distance(token)) <= CONTEXT_TOKENS,
    );
    const word = (token) => (distance(token) === 0 ? element("mark", {}, token.string) : token.string);
    return { ...cell, context: near.map((token, index) => [word(token), gap(token.string, near[index + 1]?.string)]) };
  });
}
