// Each factor's pull on each value of one cell.

import { element } from "../dom.js";
import { note } from "./messages.js";

/**
 * Only differences between a factor's weights matter, so each row is shown about its mean.
 * @type {(pulls: {factor: string, value: unknown, weight: number | string}[], values: string[]) => HTMLElement}
 */
export function explanation(pulls, values) {
  const rows = Array.from(
    Map.groupBy(pulls, (pull) => pull.factor),
    ([factor, pulls]) => {
      const weights = values.map((value) => Number(pulls.find((pull) => String(pull.value) === value)?.weight ?? 0));
      const finite = weights.filter(Number.isFinite);
      const mean = finite.reduce((sum, weight) => sum + weight, 0) / (finite.length || 1);
      return { factor, weights: weights.map((weight) => weight - mean) };
    },
  );
  const all = rows.flatMap((row) => row.weights);
  const strongest = Math.max(1, ...all.filter(Number.isFinite).map(Math.abs));
  const cell = (weight) => {
    const style = { "--strength": Math.min(1, Math.abs(weight) / strongest) };
    return element("td", { class: weight > 0 ? "for" : "against", style }, pullText(weight));
  };
  const row = ({ factor, weights }) => element("tr", {}, element("th", { scope: "row" }, factor), weights.map(cell));
  const headings = ["factor", ...values].map((name) => element("th", {}, name));
  const table = [
    element("table", {}, element("thead", {}, element("tr", {}, headings)), element("tbody", {}, rows.map(row))),
    note(
      "Each factor's pull in log odds, while the other cells keep their likeliest values.",
      !all.every(Number.isFinite) && " × marks a value that is ruled out unless other cells change too.",
    ),
  ];
  return element(
    "div",
    { class: "why" },
    element("h3", {}, "Why"),
    rows.length > 0 ? table : note("No factor reads this cell."),
  );
}

function pullText(weight) {
  if (!Number.isFinite(weight)) return "×";
  const size = Math.abs(weight).toFixed(1);
  return size === "0.0" ? "·" : `${weight > 0 ? "+" : "−"}${size}`;
}
