// Materialized views, as they sharpen and as writes move them.

import { followViews } from "../api.js";
import { card, element, fill } from "../dom.js";
import { answerView, convergence, outcomesOf } from "../parts/answer.js";
import { failure, note, nothingYet } from "../parts/messages.js";
import { movesBetween } from "../parts/moves.js";
import { sqlView } from "../parts/step.js";

const MOST_ROWS = 500;
/** A histogram needs every row of its distribution. */
const MOST_OUTCOMES = 20_000;

/** @param {import("../main.js").Context} context */
export function viewsPage({ signal }) {
  const [connection, list] = [element("div", {}, note("Connecting…")), element("div", { class: "halves views-page" })];
  let cards = new Map();

  /** A view that was made anew gets a new card. */
  function views(listed) {
    const cardOf = ({ view, definition }) =>
      cards.has(view) && cards.get(view).definition === definition ? cards.get(view) : liveView(view, definition);
    cards = new Map(listed.map((it) => [it.view, cardOf(it)]));
    const advice = "CREATE MATERIALIZED VIEW keeps a query's answer up to date, and sharpens it in the background.";
    const nodes = Array.from(cards.values(), (view) => view.node);
    fill(list, nodes.length > 0 ? nodes : nothingYet("No live views yet", advice, "#query", "Write a query"));
    fill(connection);
  }

  const listeners = {
    views,
    answer: (answer) => cards.get(answer.view).show(answer),
    failure: ({ view, error }) => cards.get(view).fail(error),
    lost: () =>
      fill(
        connection,
        failure({ message: "The server does not answer.", hint: "These views may be out of date. Trying again…" }),
      ),
  };
  followViews({ limit: MOST_ROWS + 1, distribution_limit: MOST_OUTCOMES }, listeners, signal);
  return element("div", {}, connection, list);
}

/** @type {(name: string, definition: string | null) => object} The reader may not see definitions. */
function liveView(name, definition) {
  const [status, body] = [element("span", { class: "status" }), element("div", {}, note("Sampling…"))];
  /** `settled` is the last answer that had converged. Marks compare with `baseline`, and stay until the next move. */
  let [settled, baseline] = [];

  function show(answer) {
    const { outcomes } = outcomesOf(answer);
    const moves = settled ? movesBetween(outcomesOf(settled).outcomes, outcomes, MOST_ROWS) : [];
    if (moves.some(({ change }) => change !== 0)) baseline = settled;
    if (answer.converged) settled = answer;
    const error = Math.max(0, ...outcomes.map((outcome) => outcome.error));
    const precision =
      error > 0 && element("small", { title: "The largest standard error" }, `± ${(100 * error).toFixed(2)}%`);
    fill(status, precision, convergence(answer, "Sampling"));
    const [scrolled, hadFocus] = [body.firstChild.scrollTop, body.contains(document.activeElement)];
    fill(body, answerView(answer, { previous: baseline, mostRows: MOST_ROWS }));
    body.firstChild.scrollTop = scrolled;
    if (hadFocus) body.firstChild.focus();
  }

  function fail(error) {
    fill(status);
    fill(body, failure(error));
  }

  return { node: card(name, status, definition && sqlView(definition), body), definition, show, fail };
}
