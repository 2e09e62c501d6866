// Runs one request at a time for a part of a page, which shows its progress, and then its result or error.

import { button, element, fill } from "../dom.js";
import { failure } from "./messages.js";

const PATIENCE_MILLISECONDS = 300;

/**
 * @param {HTMLElement} node
 * @param {AbortSignal} pageSignal
 * @returns {(label: string, work: (watch: import("../api.js").Watch) => Promise<import("../dom.js").Child>) => Promise<void>}
 */
export function taskIn(node, pageSignal) {
  let latest;
  return async (label, work) => {
    latest?.abort();
    const mine = (latest = new AbortController());
    const [bar, status] = [element("progress", { "aria-label": label }), element("span", {}, `${label}…`)];
    const onProgress = ({ task, done, total }) => {
      status.textContent = `${task}: ${done.toLocaleString("en")}${total ? ` of ${total.toLocaleString("en")}` : ""}`;
      if (total) bar.value = done / total;
      else bar.removeAttribute("value");
    };
    // A quick answer replaces the old one without a flicker.
    const waiting = element(
      "div",
      { class: "task" },
      bar,
      status,
      button("Cancel", () => mine.abort()),
    );
    const timer = setTimeout(() => node.prepend(waiting), PATIENCE_MILLISECONDS);
    node.ariaBusy = "true";
    const content = await work({ signal: AbortSignal.any([pageSignal, mine.signal]), onProgress }).catch(failure);
    clearTimeout(timer);
    waiting.remove();
    if (mine !== latest) return;
    fill(node, content);
    node.ariaBusy = "false";
  };
}
