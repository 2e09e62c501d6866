// Undo, for the pages on which decisions are made.

import { history, lastUndoable, undo } from "../decisions.js";
import { element, isTyping, link, writeButton } from "../dom.js";
import { counted } from "../format.js";
import { onQueueChange } from "../writes.js";

/** @type {(signal: AbortSignal, onUndo?: (decision: import("../decisions.js").Decision) => void) => HTMLElement} */
export function undoTools(signal, onUndo) {
  function undoLast() {
    const decision = lastUndoable();
    if (!decision) return;
    undo(decision);
    onUndo?.(decision);
  }

  function onkeydown(event) {
    const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
    if (!isUndo || event.repeat || isTyping(event)) return;
    event.preventDefault();
    undoLast();
  }

  const [control, count] = [writeButton("Undo", undoLast), link("", "#history")];
  function update() {
    const last = lastUndoable();
    control.ariaDisabled = String(!last);
    control.title = last ? `${last.label} (Ctrl+Z)` : "";
    count.textContent = counted(history.filter(({ isUndone }) => !isUndone).length, "decision");
  }
  document.addEventListener("keydown", onkeydown, { signal });
  onQueueChange(update, signal);
  update();
  return element("span", { class: "toolbar undo" }, count, control);
}
