// The writes that are not yet stored, on every page.

import { element, writeButton } from "../dom.js";
import { dismiss, onQueueChange, saveInBackground, unsaved } from "../writes.js";
import { failure, isUnanswered, progressView } from "./messages.js";

/** @param {HTMLElement} list */
export function showUnsaved(list) {
  // A row is never rebuilt, which could swallow a click on it.
  const rows = new Map();
  onQueueChange(() => {
    for (const [entry, row] of rows) {
      if (unsaved.has(entry)) continue;
      row.remove();
      rows.delete(entry);
    }
    for (const entry of unsaved) {
      if (!rows.has(entry)) rows.set(entry, list.appendChild(entry.error ? failedRow(entry) : pendingRow(entry)));
    }
  });
  addEventListener("beforeunload", (event) => unsaved.size > 0 && event.preventDefault());
}

/** @param {import("../writes.js").Entry} entry */
function pendingRow(entry) {
  const { node, onProgress } = progressView(entry.write.label, entry.cancel);
  entry.onProgress = onProgress;
  return node;
}

/** @param {import("../writes.js").Entry} entry */
function failedRow(entry) {
  const { write, error } = entry;
  const remedy = error.remedy ?? (write.values && "Try again");
  const again = () => {
    dismiss(entry);
    saveInBackground(write);
  };
  return element(
    "div",
    { class: "failed" },
    element("h3", {}, `${isUnanswered(error) ? "Perhaps not saved" : "Not saved"}: ${write.label}`),
    failure(error),
    element(
      "div",
      { class: "toolbar" },
      remedy && writeButton(remedy, again),
      writeButton("Dismiss", () => dismiss(entry)),
    ),
  );
}
