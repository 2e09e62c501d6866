// The server's public HTTP interface.

/**
 * @typedef {object} Answer
 * @property {{name: string, type: string}[]} columns
 * @property {any[][]} rows
 * @property {number | null} worlds
 * @property {boolean} converged
 * @property {number} [elapsed_ms]
 * @property {string} [command]
 * @property {string[]} [notices]
 *
 * @typedef {{task: string, done: number, total: number}} Progress
 * @typedef {{signal?: AbortSignal, onProgress?: (progress: Progress) => void}} Watch
 */

const PROGRESS_MILLISECONDS = 250;

/** An integer too long for a JavaScript number keeps its digits, as a string. */
const parse = (json) =>
  JSON.parse(json, (_, value, context) => {
    const isLong = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
    return isLong ? context.source : value;
  });

const serverError = (json) => Object.assign(new Error(), parse(json).error);

/** Aborting the signal cancels the statement. @type {(path: string, init: RequestInit, watch: Watch) => Promise<Response>} */
async function post(path, init, { signal, onProgress }) {
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  let timer = onProgress && setTimeout(poll, PROGRESS_MILLISECONDS);
  async function poll() {
    const progress = await fetch(`statements/${id}`).then(
      (it) => it.ok && it.json(),
      () => false,
    );
    if (timer && progress) onProgress(progress);
    timer &&= setTimeout(poll, PROGRESS_MILLISECONDS);
  }
  try {
    const headers = { ...init.headers, "X-Statement-Id": id };
    const response = await fetch(path, { ...init, method: "POST", headers, signal });
    if (!response.ok) throw serverError(await response.text());
    return response;
  } finally {
    timer = clearTimeout(timer);
  }
}

const statement = (sql, params) => ({
  headers: { "Content-Type": "application/json" },
  body: JSON.stringify({ sql, params }),
});

/** @type {(sql: string, params?: unknown[], watch?: Watch) => Promise<Answer>} */
export const run = async (sql, params = [], watch = {}) =>
  parse(await (await post("sql", statement(sql, params), watch)).text());

/** The rows as objects. @type {(sql: string, params?: unknown[], watch?: Watch) => Promise<Record<string, any>[]>} */
export async function records(sql, params, watch) {
  const { columns, rows } = await run(sql, params, watch);
  return rows.map((row) => Object.fromEntries(columns.map((column, index) => [column.name, row[index]])));
}

/** CSV in which no text can run as a formula. @type {(sql: string, watch: Watch) => Promise<Blob>} */
export const spreadsheet = async (sql, watch) =>
  (await post("sql?format=spreadsheet", statement(sql, []), watch)).blob();

/**
 * Loads all of the files or none, into a table that is made if it is missing.
 * @type {(table: string, files: File[], format: string, watch: Watch) => Promise<{rows: number, evidence: number}>}
 */
export async function upload(table, files, format, watch) {
  const body = new FormData();
  files.forEach((file) => body.append("file", file));
  const parameters = new URLSearchParams({ create: true, ...(format && { format }) });
  return (await post(`tables/${encodeURIComponent(table)}/rows?${parameters}`, { body }, watch)).json();
}

/**
 * Follows a materialized view. A browser has few connections to a server, so a hidden tab gives its own back.
 * @type {(view: string, limit: number, signal: AbortSignal, onAnswer: (answer: Answer) => void, onError: (error: Error) => void) => void}
 */
export function follow(view, limit, signal, onAnswer, onError) {
  let events;
  const connect = () => {
    events?.close();
    if (document.hidden || signal.aborted) return;
    events = new EventSource(`views/${encodeURIComponent(view)}/events?limit=${limit}`);
    events.addEventListener("answer", (event) => onAnswer(parse(event.data)));
    events.addEventListener("failure", (event) => onError(serverError(event.data)));
    events.addEventListener("error", () => onError(new Error("The server is not sending this view.")));
  };
  document.addEventListener("visibilitychange", connect, { signal });
  signal.addEventListener("abort", connect);
  connect();
}
