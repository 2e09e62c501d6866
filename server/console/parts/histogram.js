// The distribution of a number, such as a count.

import { element } from "../dom.js";
import { percent, text } from "../format.js";
import { whiskerStyle } from "./bar.js";

const MOST_BINS = 60;
const MOST_LABELS = 10;

/** @typedef {{value: number, probability: number, error: number}} Outcome */

/** @type {(name: string, outcomes: Outcome[]) => HTMLElement} */
export function histogram(name, outcomes) {
  const sorted = outcomes.toSorted((a, b) => a.value - b.value);
  const bins = binned(sorted);
  const tallest = Math.max(...bins.map((bin) => bin.probability + 2 * bin.error));
  const [mean, low, high] = [meanOf(sorted), quantile(sorted, 0.05), quantile(sorted, 0.95)];
  const summary = `90% between ${text(low)} and ${text(high)}`;
  const column = ({ start, stop, probability, error }, index) =>
    element(
      "div",
      { class: stop <= low || start > high ? "bin tail" : "bin", title: `${text(start)}: ${percent(probability)}` },
      element("span", { class: "filled", style: { "--share": probability / tallest } }),
      error > 0 && element("span", { class: "whisker", style: whiskerStyle(probability, error, tallest) }),
      index % Math.ceil(bins.length / MOST_LABELS) === 0 && element("span", { class: "tick" }, text(start)),
    );
  return element(
    "figure",
    { class: "histogram" },
    element("figcaption", {}, element("strong", {}, text(Number(mean.toFixed(2)))), ` expected ${name} · ${summary}`),
    element(
      "div",
      { class: "bins", role: "img", "aria-label": `Distribution of ${name}: ${summary}` },
      bins.map(column),
    ),
  );
}

const meanOf = (outcomes) => outcomes.reduce((sum, { value, probability }) => sum + value * probability, 0);

function quantile(sorted, share) {
  let below = 0;
  return (sorted.find(({ probability }) => (below += probability) >= share) ?? sorted.at(-1)).value;
}

/** Bins of equal width, empty ones included. The error of a sum of outcomes is not known, so it gets no whisker. */
function binned(sorted) {
  const [first, range] = [sorted[0].value, sorted.at(-1).value - sorted[0].value];
  const areWhole = sorted.every(({ value }) => Number.isInteger(value));
  const width = areWhole ? Math.ceil((range + 1) / MOST_BINS) : Number((range / (MOST_BINS / 2)).toPrecision(1));
  const indexOf = (value) => Math.floor((value - first) / width);
  const members = Map.groupBy(sorted, ({ value }) => indexOf(value));
  return Array.from({ length: indexOf(first + range) + 1 }, (_, index) => {
    const outcomes = members.get(index) ?? [];
    const probability = outcomes.reduce((sum, outcome) => sum + outcome.probability, 0);
    const start = first + index * width;
    return { start, stop: start + width, probability, error: outcomes.length === 1 ? outcomes[0].error : 0 };
  });
}
