// Materialized views, as they sharpen and as writes move them.

import { pollView } from "../api.js";
import { readCatalog } from "../catalog.js";
import { card, element, fill } from "../dom.js";
import { isNumeric } from "../format.js";
import { answerView, convergence, outcomesOf } from "../parts/answer.js";
import { coloured } from "../parts/editor.js";
import { failure, note, nothingYet } from "../parts/messages.js";
import { movesBetween } from "../parts/moves.js";

const PAUSE_MILLISECONDS = 400;
/** How soon a new view is noticed while the others stand still. */
const ROUNDS_PER_CATALOG = 10;
const MOST_ROWS = 500;
/** A histogram needs every row of its distribution. */
const MOST_OUTCOMES = 20_000;

/** @param {import("../main.js").Context} context */
export function viewsPage({ catalog, signal }) {
  const node = element("div", { class: "views-page" });
  let [cards, rounds] = [new Map(), 0];

  /** A view that was made anew gets a new card. */
  function arrange(relations) {
    const views = relations.filter(({ kind }) => kind === "live view");
    const identities = views.map((view) => JSON.stringify(view));
    if (cards.size > 0 && String(identities) === String([...cards.keys()])) return;
    cards = new Map(identities.map((identity, index) => [identity, cards.get(identity) ?? liveView(views[index])]));
    const advice = "CREATE MATERIALIZED VIEW keeps a query's answer up to date, and sharpens it in the background.";
    const nodes = Array.from(cards.values(), (view) => view.node);
    fill(node, nodes.length > 0 ? nodes : nothingYet("No live views yet", advice, "#query", "Write a query"));
  }

  // All the windows of a browser share six connections to a server. So views are polled in turn, and hold none.
  async function follow() {
    while (!signal.aborted) {
      if (!document.hidden) await refresh();
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLISECONDS));
    }
  }

  async function refresh() {
    const updates = [];
    for (const view of cards.values()) updates.push(await view.poll(signal));
    // New rows may be those of a new definition, so that is read before they are shown.
    if (updates.some(Boolean) || ++rounds % ROUNDS_PER_CATALOG === 0) await readCatalog(signal).then(arrange, () => {});
    updates.forEach((update) => update?.());
  }

  arrange(catalog);
  follow();
  return node;
}

/** @param {import("../catalog.js").Relation} view */
function liveView({ name, definition, columns }) {
  const [status, body] = [element("span", { class: "status" }), element("div", {}, note("Sampling…"))];
  const [first, ...others] = columns.filter(({ name }) => name !== "probability" && name !== "std_error");
  const limit = others.length === 0 && isNumeric(first?.type) ? MOST_OUTCOMES : MOST_ROWS + 1;
  /** `settled` is the last answer that had converged. Marks compare with `baseline`, and stay until the next move. */
  let [tag, settled, baseline] = [];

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

  /** Gives the function that shows what has changed, if anything has. @param {AbortSignal} signal */
  async function poll(signal) {
    try {
      const change = await pollView(name, limit, tag, signal);
      if (!change) return undefined;
      tag = change.tag;
      return () => show(change.answer);
    } catch (error) {
      tag = undefined;
      return () => fill(status) && fill(body, failure(error));
    }
  }

  // The reader may not see definitions.
  const sql = definition && element("pre", { class: "definition", tabindex: 0 }, coloured(definition));
  return { node: card(name, status, sql, body), poll };
}
