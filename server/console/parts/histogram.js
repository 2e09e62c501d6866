// The distribution of a number, such as a count.

import { element } from "../dom.js";
import { percent } from "../format.js";
import { whiskerStyle } from "./bar.js";

const MOST_BINS = 60;
/** What fits under the bins on a narrow screen. */
const AXIS_CHARACTERS = 36;

/** @typedef {{value: number, probability: number, error: number}} Outcome */

/** @type {(name: string, outcomes: Outcome[]) => HTMLElement} */
export function histogram(name, outcomes) {
  const sorted = outcomes.toSorted((a, b) => a.value - b.value);
  const bins = binned(sorted);
  const tallest = Math.max(...bins.map((bin) => bin.probability + 2 * bin.error));
  const [mean, low, high] = [meanOf(sorted), quantile(sorted, 0.05), quantile(sorted, 0.95)];
  const range = sorted.at(-1).value - sorted[0].value;
  // Enough decimals to tell neighbouring bins apart.
  const decimals = Math.min(100, Math.max(1, Math.ceil(-Math.log10(range / MOST_BINS))));
  const text = (value) => String(Number(value.toFixed(decimals)));
  const summary = `90% between ${text(low)} and ${text(high)}`;
  const labels = Math.floor(AXIS_CHARACTERS / Math.max(...bins.map(({ start }) => text(start).length + 1))) || 1;
  const column = ({ start, outcomes, probability, error }, index) =>
    element(
      "div",
      {
        class: outcomes.some(({ value }) => low <= value && value <= high) ? "bin" : "bin tail",
        title: `${text(start)}: ${percent(probability)}`,
      },
      element("span", { class: "filled", style: { "--share": probability / tallest } }),
      error > 0 && element("span", { class: "whisker", style: whiskerStyle(probability, error, tallest) }),
      index % Math.ceil(bins.length / labels) === 0 && element("span", { class: "tick" }, text(start)),
    );
  return element(
    "figure",
    { class: "histogram" },
    element("figcaption", {}, element("strong", {}, text(mean)), ` expected ${name} · ${summary}`),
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

/** The step of the grid that all the values lie on, such as 1/272 for a share of 272 rows. Undefined if there is none. */
function gridStep(sorted) {
  const least = sorted
    .slice(1)
    .reduce((least, { value }, index) => Math.min(least, value - sorted[index].value), Infinity);
  const isOn = (step) =>
    sorted.every(({ value }) => {
      const steps = (value - sorted[0].value) / step;
      return Math.abs(steps - Math.round(steps)) < 0.01;
    });
  return [least, 1].find((step) => step <= least && isOn(step));
}

/**
 * Bins of equal width, empty ones included. Each spans the same number of the grid's points, or it would show gaps and
 * peaks that are not there. The error of a sum of outcomes is not known, so it gets no whisker.
 */
function binned(sorted) {
  const [first, range] = [sorted[0].value, sorted.at(-1).value - sorted[0].value];
  const step = gridStep(sorted) ?? range / (MOST_BINS / 2);
  const pointsPerBin = Math.ceil((Math.round(range / step) + 1) / MOST_BINS);
  const indexOf = (value) => Math.floor(Math.round((value - first) / step) / pointsPerBin);
  const members = Map.groupBy(sorted, ({ value }) => indexOf(value));
  return Array.from({ length: indexOf(sorted.at(-1).value) + 1 }, (_, index) => {
    const outcomes = members.get(index) ?? [];
    const probability = outcomes.reduce((sum, outcome) => sum + outcome.probability, 0);
    const start = first + index * pointsPerBin * step;
    return { start, outcomes, probability, error: pointsPerBin === 1 && outcomes.length === 1 ? outcomes[0].error : 0 };
  });
}
