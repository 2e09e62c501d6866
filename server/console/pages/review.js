// The most doubtful cells, to settle one after another.

import { records } from "../api.js";
import { columnArguments, holdsTokens, identifier, subjectsOf } from "../catalog.js";
import { button, card, element, fill } from "../dom.js";
import { gap, text } from "../format.js";
import { probabilityBar } from "../parts/bar.js";
import { createInspector } from "../parts/inspector.js";
import { note, nothingYet } from "../parts/messages.js";
import { chooseSubject, valueChip } from "../parts/subject.js";
import { taskIn } from "../parts/task.js";

const QUEUE_LENGTH = 20;
const CONTEXT_TOKENS = 6;
const CONTEXT_COLUMNS = 3;

/** @param {import("../main.js").Context} context */
export function reviewPage({ catalog, address, signal }) {
  const subjects = subjectsOf(catalog);
  const advice = "Once a table has an UNCERTAIN column, its most doubtful cells queue up here.";
  if (subjects.length === 0) return nothingYet("Nothing to review", advice, "#query", "Declare a table");
  const { subject, chooser } = chooseSubject("review", subjects, address);

  const list = element("div");
  const task = taskIn(list, signal);
  const inspector = createInspector(subject, signal, refresh);
  let [cells, nodes, selected] = [[], [], 0];

  function select(index) {
    if (!cells[index]) return;
    selected = index;
    nodes.forEach((node, other) => Object.assign(node, { tabIndex: other === index ? 0 : -1 }));
    nodes[index].focus();
    inspector.show(cells[index]);
  }

  function onkeydown(event) {
    if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
    event.preventDefault();
    select(selected + (event.key === "ArrowDown" ? 1 : -1));
  }

  const cellView = ({ context, best, runner_up, probability }, index) => {
    const rivals = [valueChip(subject, best), runner_up !== null && [" or ", valueChip(subject, runner_up)]];
    const content = [
      element("span", { class: "context" }, context),
      element("small", {}, rivals),
      probabilityBar(probability),
    ];
    return button(content, () => select(index), { class: "queued" });
  };

  async function refresh() {
    await task("Sampling", async (watch) => {
      cells = await readQueue(subject, watch);
      nodes = cells.map(cellView);
      return cells.length > 0 ? element("div", { onkeydown }, nodes) : note("No cell is in doubt.");
    });
    if (cells.length === 0) fill(inspector.node, note("Nothing is left to review."));
    select(Math.min(selected, cells.length - 1));
  }

  refresh();
  const keys = element("small", {}, "↑ ↓ move, digits set a value");
  return element(
    "div",
    { class: "stack" },
    element("div", { class: "toolbar" }, chooser),
    element("div", { class: "inspecting" }, card("Most doubtful first", keys, list), inspector.node),
  );
}

async function readQueue({ table, column }, watch) {
  const isToken = holdsTokens(table);
  const others = table.columns
    .filter(({ name, values }) => !values && !table.key.includes(name))
    .map(({ name }) => name);
  const described = isToken ? ["string", "doc_id"] : others.slice(0, CONTEXT_COLUMNS);
  // Numbered aliases, since the table's own columns may have any name.
  const own = [...table.key, ...described];
  const rows = await records(
    `SELECT ${own.map((name, index) => `t.${identifier(name)} AS c${index}`)}, m.best, m.runner_up, m.probability
     FROM marginals(${columnArguments({ table, column })}) m JOIN ${identifier(table.name)} t
       ON ${table.key.map((name) => `m.${identifier(name)} = t.${identifier(name)}`).join(" AND ")}
     WHERE m.observed IS NULL AND m.entropy > 0 ORDER BY m.entropy DESC, c0 LIMIT ${QUEUE_LENGTH}`,
    [],
    watch,
  );
  const cells = rows.map((row) => {
    const values = own.map((_, index) => row[`c${index}`]);
    const [key, details] = [values.slice(0, table.key.length), values.slice(table.key.length)];
    const title = isToken ? details[0] : key.join(", ");
    const context = [
      element("mark", {}, title),
      " ",
      details
        .filter((value) => value !== null)
        .map(text)
        .join(" · "),
    ];
    return { ...row, key, details, title, context, observed: null };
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
