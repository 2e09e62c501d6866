// One uncertain cell: how likely each value is, why, and the means to set or withdraw its evidence.

import { records, run } from "../api.js";
import { columnArguments, hasKey, identifier } from "../catalog.js";
import { decide, intended } from "../decisions.js";
import { element, field, select, writeButton } from "../dom.js";
import { probabilityBar } from "./bar.js";
import { note } from "./messages.js";
import { valueChip } from "./subject.js";
import { taskIn } from "./task.js";
import { explanation } from "./why.js";

/** @typedef {{key: unknown[], best: unknown, evidence: import("../decisions.js").Decision}} Cell */

/** A column's first values have the digit keys, so that a digit always means the same. */
const DIGITS = 9;
const MOST_EXPLAINED = 5;

/**
 * @param {import("../catalog.js").Subject} subject
 * @param {AbortSignal} signal
 * @param {(cell: Cell) => void} onChoice Called at once, before the choice is stored.
 */
export function createInspector(subject, signal, onChoice) {
  const { table, column } = subject;
  const node = element("aside", { class: "card inspector", "aria-label": "Selected cell" });
  const task = taskIn(node, signal);
  /** Keys act on it at once, even while the panel still shows the one before. @type {Cell | undefined} */
  let selected;

  /** @param {Cell} cell */
  function show(cell) {
    selected = cell;
    task.read("Explaining", async (watch) => {
      const keys = cell.key.map((_, index) => `$${index + 1}`).join(", ");
      const from = `FROM ${identifier(table.name)} WHERE ${hasKey(table)}`;
      const [{ rows, worlds }, pulls] = await Promise.all([
        run(`SELECT ${identifier(column.name)}, probability(), std_error() ${from}`, cell.key, watch),
        records(`SELECT * FROM why(${columnArguments(subject)}, ${keys})`, cell.key, watch),
      ]);
      const chances = new Map(rows.map(([value, ...chance]) => [String(value), chance]));
      const likeliest = [...new Set([...chances.keys(), ...column.values])].slice(0, MOST_EXPLAINED);
      // A value that no world had is rare, which is not to say impossible.
      const chanceOf = (value) => chances.get(value) ?? [0, worlds && cell.evidence.stored === null ? 1 / worlds : 0];
      const keyText = table.key.map((name, index) => `${name} ${cell.key[index]}`).join(", ");
      return [
        element("header", {}, element("h2", {}, cell.evidence.title), element("small", {}, keyText)),
        choices(cell, [...new Set([...column.values.slice(0, DIGITS), ...likeliest])], chanceOf),
        explanation(pulls, column.values.length <= MOST_EXPLAINED ? column.values : likeliest),
      ];
    });
  }

  /** Shows a message in place of a cell. @param {string} message */
  function clear(message) {
    selected = undefined;
    task.read(message, async () => note(message));
  }

  /** @type {(cell: Cell, value: string | null) => void} */
  function choose(cell, value) {
    decide(cell.evidence, value);
    onChoice(cell);
  }

  function choices(cell, values, chanceOf) {
    const evidence = intended(cell.evidence);
    const choice = (value, index) => {
      const key = element("kbd", { class: index >= DIGITS && "absent" }, index < DIGITS ? index + 1 : 0);
      const content = [key, valueChip(subject, value), probabilityBar(...chanceOf(value))];
      return writeButton(content, () => choose(cell, value), {
        class: "choice",
        "aria-pressed": String(evidence === value),
      });
    };
    const another = () => {
      const list = select(["", ...column.values]);
      const set = () => list.selectedIndex > 0 && choose(cell, column.values[list.selectedIndex - 1]);
      return element("div", { class: "toolbar" }, field("Another value", list), writeButton("Set", set));
    };
    return element(
      "div",
      { class: "choices" },
      values.map(choice),
      values.length < column.values.length && another(),
      evidence === null
        ? note("Choose a value to make it evidence. ", element("kbd", {}, "A"), " takes the likeliest.")
        : writeButton(["Withdraw evidence ", element("kbd", {}, "0")], () => choose(cell, null)),
    );
  }

  /** Undefined for a key that chooses nothing. @param {string} key */
  function valueOfKey(key) {
    if (/^[1-9]$/.test(key)) return column.values[key - 1];
    if (/^a$/i.test(key)) return String(selected.best);
    return key === "0" ? null : undefined;
  }

  function onkeydown(event) {
    const isTyping = event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey;
    if (isTyping || event.repeat || !selected) return;
    const value = valueOfKey(event.key);
    if (value !== undefined) choose(selected, value);
  }

  document.addEventListener("keydown", onkeydown, { signal });
  return { node, show, clear };
}
