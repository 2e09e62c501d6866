// Rows to compare, with the values that differ from the first row's marked.

import { element } from "../dom.js";
import { fit, text } from "../format.js";

/** @type {(value: unknown, first: unknown) => HTMLElement} */
function cell(value, first) {
  // A copy, since a row may be in several pairs.
  if (value instanceof Node) return element("td", {}, element("div", {}, value.cloneNode(true)));
  const content = element("div", { class: fit(value) }, value === null || value === undefined ? "" : text(value));
  return element("td", { class: value !== first && "differs" }, content);
}

/**
 * One under another. A control goes before its row's key.
 * @type {(headings: string[], rows: unknown[][], controls?: HTMLElement[] | false) => HTMLElement}
 */
export function rowsView(headings, rows, controls) {
  const row = ([key, ...values], index) => {
    const label = element("label", {}, controls && controls[index], text(key));
    const cells = values.map((value, column) => cell(value, rows[0][column + 1]));
    return element("tr", {}, element("td", {}, label), cells);
  };
  const head = headings.map((name) => element("th", {}, name));
  const parts = [element("thead", {}, element("tr", {}, head)), element("tbody", {}, rows.map(row))];
  return element("div", { class: "records" }, element("table", {}, parts));
}

/** Side by side, so that all their columns are in view. @type {(headings: string[], pair: unknown[][]) => HTMLElement} */
export function pairView(headings, pair) {
  const line = (name, column) => {
    const cells = pair.map((row) => cell(row[column], column === 0 ? row[0] : pair[0][column]));
    return element("tr", {}, element("th", { scope: "row" }, name), cells);
  };
  return element("table", { class: "records pair" }, headings.map(line));
}
