// The decisions that were made in this window, the latest first.

import { canUndo, history, undo } from "../decisions.js";
import { button, card, element, link, writeButton } from "../dom.js";
import { counted } from "../format.js";
import { nothingYet } from "../parts/messages.js";
import { onQueueChange } from "../writes.js";

const PORTION = 100;

/** @param {import("../main.js").Context} context */
export function historyPage({ signal }) {
  const advice = "The labels, verdicts and names that you store in this window are listed here, and can be undone.";
  if (history.length === 0) return nothingYet("Nothing done yet", advice, "#review", "Review some cells");
  const [list, unlisted] = [element("div"), history.toReversed()];
  function showMore() {
    list.append(...unlisted.splice(0, PORTION).map((decision) => decisionView(decision, signal)));
    more.hidden = unlisted.length === 0;
  }
  const more = element("div", { class: "actions" }, button("Earlier", showMore));
  showMore();
  return card("Done in this window", element("small", {}, counted(history.length, "decision")), list, more);
}

/** @type {(decision: import("../decisions.js").Decision, signal: AbortSignal) => HTMLElement} */
function decisionView(decision, signal) {
  const { label, address, time, store, changes } = decision;
  const control = writeButton("Undo", () => undo(decision));
  const before = changes.length > 1 ? counted(changes.length, "change") : `was ${changes[0].from ?? "undecided"}`;
  const details = [new Date(time).toLocaleTimeString(), store.table, before].join(" · ");
  const node = element("div", { class: "listed" }, link(label, address), element("small", {}, details), control);
  function update() {
    node.classList.toggle("undone", Boolean(decision.isUndone));
    control.textContent = decision.isUndone ? "Undone" : "Undo";
    control.ariaDisabled = String(!canUndo(decision));
  }
  onQueueChange(update, signal);
  update();
  return node;
}
