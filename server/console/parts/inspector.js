// One uncertain cell: how likely each value is, why, and the means to set or withdraw its evidence.

import { records, run } from "../api.js";
import { columnArguments, identifier } from "../catalog.js";
import { button, element, field, select } from "../dom.js";
import { probabilityBar } from "./bar.js";
import { note } from "./messages.js";
import { valueChip } from "./subject.js";
import { taskIn } from "./task.js";

/** @typedef {{key: unknown[], title: string, observed: unknown}} Cell */

/** One for each digit key. */
const MOST_CHOICES = 9;
const MOST_EXPLAINED = 5;

/**
 * @param {import("../catalog.js").Subject} subject
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} onChange Called after a write, to show its effects and the next cell.
 */
export function createInspector(subject, signal, onChange) {
  const { table, column } = subject;
  const [tableName, columnName] = [identifier(table.name), identifier(column.name)];
  const isCell = table.key.map((name, index) => `${identifier(name)} = $${index + 1}`).join(" AND ");
  const node = element("aside", { class: "card inspector", "aria-label": "Selected cell" });
  const task = taskIn(node, signal);
  /** The cell on show, and the values on offer. Keys do nothing while another is on its way. */
  let shown;

  /** @param {Cell} cell */
  function show(cell) {
    shown = undefined;
    return task("Explaining", async (watch) => {
      const keys = cell.key.map((_, index) => `$${index + 1}`).join(", ");
      const [{ rows, worlds }, pulls] = await Promise.all([
        run(`SELECT ${columnName}, probability(), std_error() FROM ${tableName} WHERE ${isCell}`, cell.key, watch),
        records(`SELECT * FROM why(${columnArguments(subject)}, ${keys})`, cell.key, watch),
      ]);
      const chances = new Map(rows.map(([value, ...chance]) => [String(value), chance]));
      const likeliest = [...new Set([...chances.keys(), ...column.values])];
      // A value that no world had is rare, which is not to say impossible.
      const chanceOf = (value) => chances.get(value) ?? [0, worlds && cell.observed === null ? 1 / worlds : 0];
      // A short list keeps its order, so that a digit always means the same value.
      const offered = (count) => (column.values.length <= count ? column.values : likeliest.slice(0, count));
      shown = { cell, choices: offered(MOST_CHOICES) };
      return [
        element("header", {}, element("h2", {}, cell.title), element("small", {}, keyText(cell))),
        choices(cell, shown.choices, chanceOf),
        explanation(pulls, offered(MOST_EXPLAINED)),
      ];
    });
  }

  const keyText = (cell) => table.key.map((name, index) => `${name} ${cell.key[index]}`).join(", ");

  /** @param {string | null} value */
  function setEvidence(value) {
    if (!shown) return;
    const { key } = shown.cell;
    shown = undefined;
    task("Saving", async (watch) => {
      await run(`UPDATE ${tableName} SET ${columnName} = $${key.length + 1} WHERE ${isCell}`, [...key, value], watch);
      await onChange();
    });
  }

  function choices(cell, values, chanceOf) {
    const choice = (value, index) => {
      const content = [element("kbd", {}, index + 1), valueChip(subject, value), probabilityBar(...chanceOf(value))];
      const isEvidence = cell.observed !== null && String(cell.observed) === value;
      return button(content, () => setEvidence(value), { class: "choice", "aria-pressed": String(isEvidence) });
    };
    const onchange = (event) => setEvidence(column.values[event.target.selectedIndex - 1]);
    return element(
      "div",
      { class: "choices" },
      values.map(choice),
      values.length < column.values.length && field("Another value", select(["", ...column.values], { onchange })),
      cell.observed === null
        ? note("Choose a value to make it evidence.")
        : button(["Withdraw evidence ", element("kbd", {}, "0")], () => setEvidence(null)),
    );
  }

  /** Only differences between a factor's weights matter, so each row is shown about its mean. */
  function explanation(pulls, values) {
    const rows = Array.from(
      Map.groupBy(pulls, (pull) => pull.factor),
      ([factor, pulls]) => {
        const weights = values.map((value) => Number(pulls.find((pull) => String(pull.value) === value)?.weight ?? 0));
        const finite = weights.filter(Number.isFinite);
        const mean = finite.reduce((sum, weight) => sum + weight, 0) / (finite.length || 1);
        return { factor, weights: weights.map((weight) => weight - mean) };
      },
    );
    const strongest = Math.max(1, ...rows.flatMap((row) => row.weights.filter(Number.isFinite).map(Math.abs)));
    const cell = (weight) => {
      const style = { "--strength": Math.min(1, Math.abs(weight) / strongest) };
      const size = Number.isFinite(weight) ? Math.abs(weight).toFixed(1) : "∞";
      return element(
        "td",
        { class: weight > 0 ? "for" : "against", style },
        size === "0.0" ? "·" : `${weight > 0 ? "+" : "−"}${size}`,
      );
    };
    const row = ({ factor, weights }) => element("tr", {}, element("th", { scope: "row" }, factor), weights.map(cell));
    const headings = element(
      "tr",
      {},
      element("th", {}, "factor"),
      values.map((value) => element("th", {}, value)),
    );
    return element(
      "div",
      { class: "why" },
      element("h3", {}, "Why"),
      rows.length > 0 && element("table", {}, element("thead", {}, headings), element("tbody", {}, rows.map(row))),
      note(
        rows.length > 0 ? "Each factor's pull toward or away from a value, in log odds." : "No factor reads this cell.",
      ),
    );
  }

  document.addEventListener(
    "keydown",
    (event) => {
      const isTyping = event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey;
      if (isTyping || event.repeat || !/^\d$/.test(event.key)) return;
      const value = event.key === "0" ? null : shown?.choices[event.key - 1];
      if (value !== undefined) setEvidence(value);
    },
    { signal },
  );
  return { node, show };
}
