// Materialized views, as they sharpen and as writes move them.

import { follow } from "../api.js";
import { addressOf, card, element, fill } from "../dom.js";
import { answerView, convergence, outcomesOf } from "../parts/answer.js";
import { coloured } from "../parts/editor.js";
import { failure, note, nothingYet } from "../parts/messages.js";

/** Each holds a connection, and a browser opens at most six to a server. */
const VIEWS_PER_PAGE = 4;
const MOST_ROWS = 500;

/** @param {import("../main.js").Context} context */
export function viewsPage({ catalog, address, signal }) {
  const views = catalog.filter((relation) => relation.kind === "live view");
  if (views.length === 0) {
    const advice = "CREATE MATERIALIZED VIEW keeps a query's answer up to date, and sharpens it in the background.";
    return nothingYet("No live views yet", advice, "#query", "Write a query");
  }
  const pages = Map.groupBy(views, (_, index) => String(1 + Math.floor(index / VIEWS_PER_PAGE)));
  const current = pages.has(address.get("page")) ? address.get("page") : "1";
  const link = (page) =>
    element("a", { href: addressOf("views", { page }), "aria-current": page === current && "page" }, page);
  return element(
    "div",
    { class: "stack" },
    pages.size > 1 && element("nav", { "aria-label": "More views" }, [...pages.keys()].map(link)),
    element(
      "div",
      { class: "views-page" },
      pages.get(current).map((view) => liveView(view, signal)),
    ),
  );
}

function liveView({ name, definition }, signal) {
  const [status, body] = [element("span", { class: "status" }), element("div", {}, note("Sampling…"))];
  let [latest, settled] = [];
  const onAnswer = (answer) => {
    // Moves are shown against the last answer that had converged, and so stay up while the new one sharpens.
    if (latest?.converged) settled = latest;
    latest = answer;
    const error = Math.max(0, ...outcomesOf(answer).outcomes.map((outcome) => outcome.error));
    const precision =
      error > 0 && element("small", { title: "The largest standard error" }, `± ${(100 * error).toFixed(2)}%`);
    fill(status, precision, convergence(answer, "Sampling"));
    const [scrolled, hadFocus] = [body.firstChild.scrollTop, body.contains(document.activeElement)];
    fill(body, answerView(answer, { previous: settled, mostRows: MOST_ROWS - 1 }));
    body.firstChild.scrollTop = scrolled;
    if (hadFocus) body.firstChild.focus();
  };
  follow(name, MOST_ROWS, signal, onAnswer, (error) => fill(body, failure(error)) && fill(status));
  return card(name, status, element("pre", { class: "definition", tabindex: 0 }, coloured(definition)), body);
}
