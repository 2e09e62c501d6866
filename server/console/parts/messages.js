// What a page says when it has no answer to show.

import { element } from "../dom.js";

/** @param {Error & {code?: string, hint?: string, line?: number, column?: number}} error */
export function failure(error) {
  if (error.name === "AbortError") return note("Cancelled.");
  const message =
    error instanceof TypeError && /fetch|load/i.test(error.message) ? "The server does not answer." : error.message;
  const details = [error.line && `Line ${error.line}, column ${error.column}`, error.code && `SQLSTATE ${error.code}`];
  return element(
    "div",
    { class: "failure", role: "alert" },
    element("strong", {}, message),
    error.hint && element("p", {}, error.hint),
    element("small", {}, details.filter(Boolean).join(" · ")),
  );
}

/** @param {...import("../dom.js").Child} content */
export const note = (...content) => element("p", { class: "note", role: "status" }, content);

/** @type {(title: string, advice: string, href: string, action: string) => HTMLElement} */
export const nothingYet = (title, advice, href, action) =>
  element(
    "section",
    { class: "nothing" },
    element("h2", {}, title),
    element("p", {}, advice),
    element("a", { href }, action),
  );
