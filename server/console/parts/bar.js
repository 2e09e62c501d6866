// A probability as a bar, with a whisker of two standard errors to each side.

import { element } from "../dom.js";
import { percent } from "../format.js";

/** The share of a track that a whisker covers, as CSS properties. @type {(probability: number, error: number, scale?: number) => object} */
export const whiskerStyle = (probability, error, scale = 1) => ({
  "--low": Math.max(0, probability - 2 * error) / scale,
  "--high": Math.min(1, (probability + 2 * error) / scale),
});

/** @type {(probability: number, error?: number | null, previous?: number) => HTMLElement} */
export function probabilityBar(probability, error = 0, previous = probability) {
  return element(
    "div",
    { class: "bar", title: error ? `${probability.toFixed(4)}, standard error ${error.toFixed(4)}` : probability },
    element(
      "span",
      { class: "track" },
      element("span", { class: "filled", style: { "--share": probability, "--previous": previous } }),
      error > 0 && element("span", { class: "whisker", style: whiskerStyle(probability, error) }),
    ),
    element("span", { class: "figure" }, percent(probability, error)),
  );
}
