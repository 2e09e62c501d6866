// One uncertain cell, or the tokens of a name: how likely each value is, why, and the means to set or withdraw evidence.

import { records, run } from "../api.js";
import { columnArguments, hasKey, holdsNames, identifier } from "../catalog.js";
import { intended, stored } from "../decisions.js";
import { element, field, isTyping, select, writeButton } from "../dom.js";
import { counted } from "../format.js";
import { kindOf, kindsOf, OUTSIDE } from "../tags.js";
import { probabilityBar } from "./bar.js";
import { note } from "./messages.js";
import { valueChip } from "./subject.js";
import { taskIn } from "./task.js";
import { explanation } from "./why.js";

/**
 * @typedef {{key: unknown[], best: unknown, evidence: import("../decisions.js").Slot}} Cell
 *
 * @typedef {object} Selection
 * @property {string} title
 * @property {Cell[]} cells Several are the tokens of a name.
 * @property {(value: string | null) => void} choose
 * @property {import("../dom.js").Child} [tools]
 *
 * @typedef {{value: string, text: string, chance?: [number, number], isChosen: boolean}} Choice
 */

/** A column's first values have the digit keys, so that a digit always means the same. */
const DIGITS = 9;
const MOST_EXPLAINED = 5;

/**
 * @param {import("../catalog.js").Subject} subject
 * @param {AbortSignal} signal
 */
export function createInspector(subject, signal) {
  const { column } = subject;
  const node = element("aside", { class: "card inspector", "aria-label": "Selected cell" });
  const task = taskIn(node, signal);
  /** Keys act on it at once, even while the panel still shows the one before. @type {Selection | undefined} */
  let selected;

  /** @param {Selection} selection */
  function show(selection) {
    selected = selection;
    const { title, cells, tools } = selection;
    task.read("Explaining", async (watch) => {
      const { caption, choices, why } = await (cells.length > 1 ? readName : readCell)(subject, cells, watch);
      return [
        element("header", {}, element("h2", {}, title), element("small", {}, caption)),
        tools && element("div", { class: "tools" }, tools),
        choicesView(subject, selection, choices),
        why,
      ];
    });
  }

  /** Shows a message in place of a cell. @param {string} message */
  function clear(message) {
    selected = undefined;
    task.read(message, async () => note(message));
  }

  /** Undefined for a key that chooses nothing. @param {string} key */
  function valueOfKey(key) {
    if (/^[1-9]$/.test(key)) return column.values[key - 1];
    if (/^a$/i.test(key)) return String(selected.cells[0].best);
    return key === "0" ? null : undefined;
  }

  function onkeydown(event) {
    if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey || event.repeat || !selected) return;
    const value = valueOfKey(event.key);
    if (value !== undefined) selected.choose(value);
  }

  document.addEventListener("keydown", onkeydown, { signal });
  return { node, show, clear };
}

/** Each value's probability and error. One that no world had is rare, which is not to say impossible. */
function chancesIn({ rows, worlds }, cells) {
  const chances = new Map(rows.map(([value, ...chance]) => [String(value), chance]));
  const isOpen = worlds > 1 && cells.some(({ evidence }) => stored(evidence) === null);
  return { seen: [...chances.keys()], chanceOf: (value) => chances.get(value) ?? [0, isOpen ? 1 / worlds : 0] };
}

async function readCell(subject, [cell], watch) {
  const { table, column } = subject;
  const keys = cell.key.map((_, index) => `$${index + 1}`).join(", ");
  const from = `FROM ${identifier(table.name)} WHERE ${hasKey(table)}`;
  const [answer, pulls] = await Promise.all([
    run(`SELECT ${identifier(column.name)}, probability(), std_error() ${from}`, cell.key, watch),
    records(`SELECT * FROM why(${columnArguments(subject)}, ${keys})`, cell.key, watch),
  ]);
  const { seen, chanceOf } = chancesIn(answer, [cell]);
  const likeliest = [...new Set([...seen, ...column.values])].slice(0, MOST_EXPLAINED);
  // The likeliest come first if they have no digit, so that they are in view on a small screen.
  const keyed = column.values.slice(0, DIGITS);
  const offered = [...likeliest.filter((value) => !keyed.includes(value)), ...keyed];
  const choice = (value) => ({
    value,
    text: value,
    chance: chanceOf(value),
    isChosen: intended(cell.evidence) === value,
  });
  return {
    caption: table.key.map((name, index) => `${name} ${cell.key[index]}`).join(", "),
    choices: offered.map(choice),
    why: explanation(pulls, column.values.length <= MOST_EXPLAINED ? column.values : likeliest),
  };
}

/** A kind stands for its first value, and so has that one's digit. Its chance is that just these tokens are such a name. */
async function readName(subject, cells, watch) {
  const sql = `SELECT kind, probability, std_error FROM spans(${columnArguments(subject)}) WHERE first_tok = $1 AND last_tok = $2`;
  const chances =
    holdsNames(subject) && chancesIn(await run(sql, [...cells[0].key, ...cells.at(-1).key], watch), cells);
  const choice = (kind) => ({
    value: subject.column.values.find((value) => kindOf(value) === kind),
    text: kind,
    chance: chances && kind !== OUTSIDE && chances.chanceOf(kind),
    isChosen: cells.every(({ evidence }) => intended(evidence) !== null && kindOf(intended(evidence)) === kind),
  });
  return { caption: `${counted(cells.length, "token")}, as one name`, choices: kindsOf(subject.column).map(choice) };
}

/** @type {(subject: import("../catalog.js").Subject, selection: Selection, choices: Choice[]) => HTMLElement} */
function choicesView(subject, { cells, choose }, choices) {
  const { values } = subject.column;
  const view = ({ value, text, chance, isChosen }) => {
    const digit = values.indexOf(value) + 1;
    const key = element("kbd", { class: digit > DIGITS && "absent" }, digit > DIGITS ? 0 : digit);
    const content = [key, valueChip(subject, text), chance && probabilityBar(...chance)];
    return writeButton(content, () => choose(value), { class: "choice", "aria-pressed": String(isChosen) });
  };
  const another = () => {
    const list = select(["", ...values]);
    const set = () => list.selectedIndex > 0 && choose(values[list.selectedIndex - 1]);
    return element("div", { class: "toolbar" }, field("Another value", list), writeButton("Set", set));
  };
  return element(
    "div",
    { class: "choices" },
    choices.map(view),
    cells.length === 1 && choices.length < values.length && another(),
    cells.every(({ evidence }) => intended(evidence) === null)
      ? note("Choose a value to make it evidence. ", element("kbd", {}, "A"), " takes the likeliest.")
      : writeButton(["Withdraw evidence ", element("kbd", {}, "0")], () => choose(null)),
  );
}
