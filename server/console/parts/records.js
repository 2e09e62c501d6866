// Rows one under another, with the values that differ from the first row's marked.

import { element } from "../dom.js";
import { text } from "../format.js";

/** A control goes before its row's key. @type {(headings: string[], rows: unknown[][], controls?: HTMLElement[] | false) => HTMLElement} */
export function rowsView(headings, rows, controls) {
  const cell = (value, index) =>
    value instanceof Node
      ? element("td", {}, value)
      : element("td", { class: value !== rows[0][index + 1] && "differs" }, value === null ? "" : text(value));
  const row = ([key, ...values], index) =>
    element(
      "tr",
      {},
      element("td", {}, element("label", {}, controls && controls[index], text(key))),
      values.map(cell),
    );
  const head = element(
    "tr",
    {},
    headings.map((name) => element("th", {}, name)),
  );
  const table = element("table", {}, element("thead", {}, head), element("tbody", {}, rows.map(row)));
  return element("div", { class: "records" }, table);
}
