// What a page says when it has no answer to show.

import { button, element, link } from "../dom.js";

/** @typedef {Error & {code?: string, hint?: string, line?: number, column?: number, remedy?: string}} Failure */

/** The console's own refusal of a write. `remedy` labels a button that runs it all the same. @type {(message: string, remedy?: string) => Failure} */
export const refusal = (message, remedy) => Object.assign(new Error(message), { remedy });

const isDisconnected = (error) => error instanceof TypeError && /fetch|load|network/i.test(error.message);

/** The server's refusal of a write that the browser has sent again, having had no reply. */
const COMPLETION_UNKNOWN = "40003";

/** Whether the server's reply never came, so that a write may or may not be stored. @param {Failure} error */
export const isUnanswered = (error) =>
  isDisconnected(error) || error.code === COMPLETION_UNKNOWN || ["AbortError", "GatewayError"].includes(error.name);

/** @param {Failure} error */
export function failure(error) {
  if (error.name === "AbortError") return note("Cancelled.");
  if (error.code === COMPLETION_UNKNOWN) return failure(new Error("The connection broke. It may have been stored."));
  const message = isDisconnected(error) ? "The server does not answer." : error.message;
  const details = [error.line && `Line ${error.line}, column ${error.column}`, error.code && `SQLSTATE ${error.code}`];
  return element(
    "div",
    { class: "failure", role: "alert" },
    element("strong", {}, message),
    error.hint && element("p", {}, error.hint),
    /^Run TRAIN/.test(error.hint) && link("Train it", "#models"),
    element("small", {}, details.filter(Boolean).join(" · ")),
  );
}

/** @type {(label: string, onCancel: () => void) => {node: HTMLElement, onProgress: (progress: import("../api.js").Progress) => void}} */
export function progressView(label, onCancel) {
  const [bar, status] = [element("progress", { "aria-label": label }), element("span", {}, `${label}…`)];
  function onProgress({ task, done, total }) {
    const share = `${done.toLocaleString("en")}${total ? ` of ${total.toLocaleString("en")}` : ""}`;
    status.textContent = done || total ? `${label} · ${task}: ${share}` : `${label}…`;
    if (total) bar.value = done / total;
    else bar.removeAttribute("value");
  }
  return { node: element("div", { class: "task" }, bar, status, button("Cancel", onCancel)), onProgress };
}

/** @param {...import("../dom.js").Child} content */
export const note = (...content) => element("p", { class: "note", role: "status" }, content);

/** What the server had to say of a write. @param {string[]} [notices] */
export const remarks = (notices = []) =>
  notices.length > 0 &&
  element(
    "ul",
    { class: "remarks" },
    [...new Set(notices)].map((notice) => element("li", {}, notice)),
  );

/** @type {(title: string, advice: string, href: string, action: string) => HTMLElement} */
export const nothingYet = (title, advice, href, action) =>
  element("section", { class: "nothing" }, element("h2", {}, title), element("p", {}, advice), link(action, href));
