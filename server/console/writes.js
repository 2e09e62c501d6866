// The one queue that all writes go through. They run in order, and leaving a page does not stop them.

/**
 * @typedef {object} Write
 * @property {string} id What it writes to. A control is dead while a write of its id is pending.
 * @property {string} label
 * @property {(watch: import("./api.js").Watch) => Promise<any>} work
 * @property {Map<string, string | null>} [values] What a decision stores, by the id of each slot. It is safe to repeat.
 * @property {import("./decisions.js").Decision | false} [decision] The one that it makes.
 * @property {import("./decisions.js").Decision} [undoes]
 *
 * @typedef {object} Entry A write that is pending or, if it has an `error`, one that failed.
 * @property {Write} write
 * @property {() => void} cancel
 * @property {(progress: import("./api.js").Progress) => void} [onProgress]
 * @property {import("./parts/messages.js").Failure} [error]
 */

/** @type {Set<Entry>} */
export const unsaved = new Set();
const events = new EventTarget();
const announce = (type) => events.dispatchEvent(new Event(type));
let last = Promise.resolve();

/** Whenever `unsaved` changes. @type {(listener: () => void, signal?: AbortSignal) => void} */
export const onQueueChange = (listener, signal) => events.addEventListener("change", listener, { signal });

/** After each write, whether or not it succeeded. @type {(listener: () => void, signal: AbortSignal) => void} */
export const onWriteEnd = (listener, signal) => events.addEventListener("end", listener, { signal });

/** Those that have yet to end, in order. @type {() => Write[]} */
export const queued = () => [...unsaved].filter(({ error }) => !error).map(({ write }) => write);

/** The last of those that has this id, or writes to this slot. @type {(id: string) => Write | undefined} */
export const pending = (id) => queued().findLast((write) => write.id === id || write.values?.has(id));

/** @param {Entry} entry */
export function dismiss(entry) {
  unsaved.delete(entry);
  announce("change");
}

/**
 * @param {Write} write
 * @param {() => boolean} isReported Whether the caller can still show an error. If not, it stays in `unsaved`.
 */
export async function save(write, isReported = () => false) {
  const controller = new AbortController();
  const entry = { write, cancel: () => controller.abort() };
  const { signal } = controller;
  const turn = last.then(() => {
    signal.throwIfAborted();
    [...unsaved].filter((other) => other.error && other.write.id === write.id).forEach(dismiss);
    return write.work({ signal, onProgress: (progress) => entry.onProgress?.(progress) });
  });
  const cancelled = new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
  last = turn.catch(() => {});
  unsaved.add(entry);
  announce("change");
  try {
    return await Promise.race([turn, cancelled]);
  } catch (error) {
    if (!isReported()) unsaved.add({ ...entry, error });
    throw error;
  } finally {
    dismiss(entry);
    announce("end");
  }
}

/** For a write whose failure is shown only among the unsaved. @param {Write} write */
export const saveInBackground = (write) => void save(write).catch(() => {});
