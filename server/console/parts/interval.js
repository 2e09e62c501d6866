// The three columns of an `estimate`, as a bar from its low end to its high end.

import { element } from "../dom.js";

/** @typedef {{values: unknown[]}} Outcome */

/**
 * A column to add for the first estimate among these, or undefined if there is none. All its bars share one scale.
 * @param {{name: string}[]} columns
 * @param {Outcome[]} outcomes
 * @param {Outcome[]} earlier Each is drawn pale, over the row with the same values before the estimate.
 */
export function intervalColumn(columns, outcomes, earlier) {
  const isEstimate = ({ name }, index) =>
    columns[index + 1]?.name === `${name}_low` && columns[index + 2]?.name === `${name}_high`;
  const at = columns.findIndex(isEstimate);
  if (at < 0) return undefined;
  const groupOf = ({ values }) => JSON.stringify(values.slice(0, at));
  const numbersOf = ({ values }) => values.slice(at, at + 3).map((value) => Number(value ?? NaN));
  const before = new Map(earlier.map((outcome) => [groupOf(outcome), numbersOf(outcome)]));
  const all = [...outcomes, ...earlier].flatMap(numbersOf).filter(Number.isFinite);
  const [least, most] = [Math.min(0, ...all), Math.max(0, ...all)];
  const share = (number) => (number - least) / (most - least || 1);
  const range = ([, low, high], kind) =>
    element("span", { class: kind, style: { "--low": share(low), "--high": share(high) } });

  function cell(outcome) {
    const [now, old] = [numbersOf(outcome), before.get(groupOf(outcome))];
    const hasMoved = old?.every(Number.isFinite) && (old[1] !== now[1] || old[2] !== now[2]);
    return element(
      "td",
      { class: "interval" },
      now.every(Number.isFinite) &&
        element("div", { class: "track" }, hasMoved && range(old, "range earlier"), range(now, "range")),
      hasMoved && element("small", {}, `was ${old[1]} to ${old[2]}`),
    );
  }
  return { heading: element("th", {}, "interval"), cell, at, rounded: (outcome) => rounded(...numbersOf(outcome)) };
}

/** A mean over worlds, to a hundredth of its interval. Undefined if it is exact, and so has no digit to spare. */
function rounded(mean, low, high) {
  if (![mean, low, high].every(Number.isFinite) || (mean === low && mean === high)) return undefined;
  const scale = high - low || Math.abs(low) || 1;
  return String(Number(mean.toFixed(Math.min(100, Math.max(0, 2 - Math.floor(Math.log10(scale)))))));
}
