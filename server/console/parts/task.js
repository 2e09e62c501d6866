// Runs one request at a time for a part of a page, which shows its progress, and then its result or error.

import { button, element, fill, writeButton } from "../dom.js";
import { onQueueChange, pending, save } from "../writes.js";
import { failure, isUnanswered, note, progressView } from "./messages.js";

/**
 * @typedef {import("../dom.js").Child | (() => void)} Content A function fills the node itself. It is
 * called only if its result is still wanted, so that a page's state can change together with what it shows.
 * @typedef {(watch: import("../api.js").Watch) => Promise<Content>} Work
 */

const PATIENCE_MILLISECONDS = 300;
/** A menu can swallow the end of a press, so it is not awaited for longer than this. */
const LONGEST_CLICK_MILLISECONDS = 1000;

/** A control that is replaced while it is pressed gets no click, so results wait for this. */
let clickEnded = Promise.resolve();
addEventListener("mousedown", () => {
  clickEnded = new Promise((resolve) => {
    setTimeout(resolve, LONGEST_CLICK_MILLISECONDS);
    addEventListener("mouseup", () => setTimeout(resolve), { once: true });
  });
});

/**
 * @param {HTMLElement} node
 * @param {AbortSignal} pageSignal
 */
export function taskIn(node, pageSignal) {
  let latest;

  /** @type {(produce: (signal: AbortSignal) => Promise<Content>) => Promise<void>} */
  async function show(produce) {
    latest?.abort();
    const mine = (latest = new AbortController());
    const signal = AbortSignal.any([pageSignal, mine.signal]);
    node.ariaBusy = "true";
    const content = await produce(signal);
    await clickEnded;
    if (signal.aborted) return;
    if (typeof content === "function") content();
    else fill(node, content);
    node.ariaBusy = "false";
  }

  const withRemedy = (error, control) => [failure(error), control && element("div", { class: "actions" }, control)];

  /** Leaving the page cancels it, and so does the next task. @type {(label: string, work: Work) => Promise<void>} */
  const read = (label, work) =>
    show(async (signal) => {
      const cancel = new AbortController();
      const { node: waiting, onProgress } = progressView(label, () => cancel.abort());
      // A quick answer replaces the old one without a flicker. For a slow one, the old one stays where it is.
      const timer = setTimeout(() => node.append(waiting), PATIENCE_MILLISECONDS);
      const retry = (error) => isUnanswered(error) && button("Try again", () => read(label, work));
      const watch = { signal: AbortSignal.any([signal, cancel.signal]), onProgress };
      const content = await work(watch).catch((error) => withRemedy(error, retry(error)));
      clearTimeout(timer);
      waiting.remove();
      return content;
    });

  /** Only its own Cancel stops it. It does nothing while one of its id is pending. @param {import("../writes.js").Write} queued */
  function write(queued) {
    if (pending(queued.id)) return;
    const remedy = (error) =>
      isUnanswered(error)
        ? note("No reply came. Look whether it was stored before you run it again.")
        : error.remedy && writeButton(error.remedy, () => write(queued));
    fill(node, note(`${queued.label}…`));
    show((signal) => {
      const isReported = () => node.isConnected && !signal.aborted;
      return save(queued, isReported).catch((error) => withRemedy(error, remedy(error)));
    });
  }

  return { read, write };
}

/** Shows a control as dead while a write of this id is pending. @type {(id: string, control: HTMLElement, signal: AbortSignal) => HTMLElement} */
export function deadDuring(id, control, signal) {
  const update = () => (control.ariaDisabled = String(Boolean(pending(id))));
  onQueueChange(update, signal);
  update();
  return control;
}
