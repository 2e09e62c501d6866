// An answer, as a table with probability bars or as a histogram.

import { element } from "../dom.js";
import { counted, fit, isNumeric, text } from "../format.js";
import { probabilityBar } from "./bar.js";
import { histogram } from "./histogram.js";
import { intervalColumn } from "./interval.js";
import { note } from "./messages.js";
import { movesBetween } from "./moves.js";

/** @typedef {import("../api.js").Answer} Answer */

export const MOST_ROWS = 1000;

/** Splits each row into its values, its probability and that probability's error, which is null if it is unknown. @param {Answer} answer */
export function outcomesOf({ columns, rows, worlds }) {
  const isShare = (value) => typeof value === "number" && value >= 0 && value <= 1;
  const find = (name) =>
    columns.findLastIndex((it, index) => it.name === name && rows.every((row) => isShare(row[index])));
  const probability = find("probability");
  const error = probability < 0 ? -1 : find("std_error");
  const plain = (list) => list.filter((_, index) => index !== probability && index !== error);
  const errorOf = (row) => row[error] ?? (worlds ? null : 0);
  const outcomes = rows.map((row) => ({ values: plain(row), probability: row[probability], error: errorOf(row) }));
  return { columns: plain(columns), outcomes, isUncertain: probability >= 0 };
}

/**
 * @param {Answer} answer
 * @param {{previous?: Answer, mostRows?: number}} options With the `previous` answer, the rows that moved come first, and
 * an interval is drawn beside its former self.
 */
export function answerView(answer, { previous, mostRows = MOST_ROWS } = {}) {
  if (answer.columns.length === 0) return note(answer.command || "Done.");
  const { columns, outcomes, isUncertain } = outcomesOf(answer);
  if (isUncertain && answer.worlds !== null && isDistribution(columns, outcomes)) {
    return histogram(
      columns[0].name,
      outcomes.map((outcome) => ({ ...outcome, value: Number(outcome.values[0]) })),
    );
  }
  const alignment = (column) => ({ class: isNumeric(column.type) && "number" });
  const earlier = previous ? outcomesOf(previous).outcomes : [];
  const moves = previous && isUncertain ? movesBetween(earlier, outcomes, mostRows) : outcomes;
  const interval = intervalColumn(columns, outcomes.slice(0, mostRows), earlier.slice(0, mostRows));
  const cell = (value, index, values) => {
    const short = index === interval?.at && interval.rounded({ values });
    const content = value === null ? element("span", { class: "null" }, "NULL") : short || text(value);
    return element(
      "td",
      { class: alignment(columns[index]).class || fit(value), title: short && text(value) },
      content,
    );
  };
  const row = ({ values, probability, error, change = 0, isNew, hasLeft }) => {
    const size = hasLeft ? "left" : isNew ? "new" : Math.round(100 * Math.abs(change));
    const chance = isUncertain && [
      element("td", { class: "chance" }, !hasLeft && probabilityBar(probability, error, probability - change)),
      element("td", { class: "change" }, change !== 0 && `${change > 0 ? "▲" : "▼"} ${size}`),
    ];
    return element("tr", { class: hasLeft && "left" }, values.map(cell), interval?.cell({ values }), chance);
  };
  const headings = columns.map((column) => element("th", { ...alignment(column), title: column.type }, column.name));
  return element(
    "div",
    { class: "rows", tabindex: 0, role: "region", "aria-label": "Rows" },
    element(
      "table",
      {},
      element(
        "thead",
        {},
        element(
          "tr",
          {},
          headings,
          interval?.heading,
          isUncertain && element("th", { class: "chance", colspan: 2 }, "probability"),
        ),
      ),
      element("tbody", {}, moves.slice(0, mostRows).map(row)),
    ),
    outcomes.length === 0 && note("No rows."),
    isUncertain &&
      outcomes[0]?.error === null &&
      note("These may be estimates. Select std_error too, to see how precise."),
    outcomes.length > mostRows && note(`Only the first ${counted(mostRows, "row")} are shown.`),
  );
}

/** One number whose values exclude each other, as their probabilities then add up to 1. Keys are no quantities. */
function isDistribution(columns, outcomes) {
  const total = outcomes.reduce((sum, outcome) => sum + outcome.probability, 0);
  const areNumbers = outcomes.every(({ values }) => values[0] !== null && Number.isFinite(Number(values[0])));
  return (
    columns.length === 1 &&
    isNumeric(columns[0].type) &&
    !/(^|_)id$/.test(columns[0].name) &&
    new Set(outcomes.map(({ values }) => Number(values[0]))).size === outcomes.length &&
    outcomes.length > 1 &&
    areNumbers &&
    Math.abs(total - 1) < 1e-6
  );
}

/** What the doubt about the model rests on: in a few words, and in full. */
const BASES = {
  sample: [
    "calibrated on a sample",
    "It allows for the model's error, as a labelled random sample showed it. That holds for rows like the sample's.",
  ],
  training: [
    "calibrated by training",
    "It allows for the model's error on held-out training labels. That holds only for data like those.",
  ],
  assumed: [
    "model error assumed",
    "No label has checked this model, so its error is only assumed. The truth may lie outside these intervals.",
  ],
};

/** What an answer's probabilities and intervals rest on, if it has any. @type {(answer: Answer) => string | false} */
export const basisOf = ({ worlds, calibration }) =>
  BASES[calibration]?.[1] ??
  (worlds !== null && "It takes the model's weights as true, and allows for no error in them.");

/** How far to trust an answer. @type {(answer: Answer, unsettled: string) => HTMLElement | false} */
export const convergence = ({ worlds, converged, calibration }, unsettled) =>
  Boolean(worlds) &&
  element(
    "span",
    { class: converged ? "badge settled" : "badge unsettled" },
    [
      converged ? "Converged" : unsettled,
      converged && worlds === 1 ? "computed" : counted(worlds, "world"),
      BASES[calibration]?.[0],
    ]
      .filter(Boolean)
      .join(" · "),
  );
