// The server's public HTTP interface.

/**
 * @typedef {object} Answer
 * @property {{name: string, type: string}[]} columns
 * @property {any[][]} rows
 * @property {number | null} worlds
 * @property {boolean} converged
 * @property {"sample" | "training" | "assumed" | null} calibration
 * @property {number} [elapsed_ms]
 * @property {string} [command]
 * @property {string[]} [notices]
 *
 * @typedef {{task: string, done: number, total: number}} Progress
 * @typedef {{signal?: AbortSignal, onProgress?: (progress: Progress) => void}} Watch
 */

const PROGRESS_MILLISECONDS = 250;

/** An integer too long for a JavaScript number keeps its digits, as a string. So does every `numeric`. @returns {Answer} */
function parseAnswer(json) {
  const parse = (keepsDigits) =>
    JSON.parse(json, (_, value, context) =>
      typeof value === "number" && keepsDigits(value, context.source) ? context.source : value,
    );
  const answer = parse((value, digits) => !Number.isSafeInteger(value) && /^-?\d+$/.test(digits));
  const areDecimal = answer.columns.map(({ type }) => type.startsWith("numeric"));
  if (!areDecimal.includes(true)) return answer;
  const rows = parse(() => true).rows.map((written, row) =>
    written.map((digits, column) => (areDecimal[column] ? digits : answer.rows[row][column])),
  );
  return { ...answer, rows };
}

/** An error without the server's JSON is a proxy's. @param {Response} response */
async function errorOf(response) {
  const body = await response.json().catch(() => ({}));
  return Object.assign(new Error(`HTTP status ${response.status}`), body.error ?? { name: "GatewayError" });
}

/** Aborting the signal cancels the statement. @type {(path: string, init: RequestInit, watch: Watch) => Promise<Response>} */
async function post(path, init, { signal, onProgress }) {
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  let timer = onProgress && setTimeout(poll, PROGRESS_MILLISECONDS);
  async function poll() {
    const progress = await fetch(`statements/${id}?if_running=true`).then(
      (it) => it.status === 200 && it.json(),
      () => false,
    );
    if (timer && progress) onProgress(progress);
    timer &&= setTimeout(poll, PROGRESS_MILLISECONDS);
  }
  try {
    const headers = { ...init.headers, "X-Statement-Id": id };
    const response = await fetch(path, { ...init, method: "POST", headers, signal });
    if (!response.ok) throw await errorOf(response);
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
  parseAnswer(await (await post("sql", statement(sql, params), watch)).text());

/** The rows as objects. @type {(sql: string, params?: unknown[], watch?: Watch) => Promise<Record<string, any>[]>} */
export async function records(sql, params, watch) {
  const { columns, rows } = await run(sql, params, watch);
  return rows.map((row) => Object.fromEntries(columns.map((column, index) => [column.name, row[index]])));
}

/** @type {(sql: string, format: string, watch: Watch) => Promise<Blob>} */
export const download = async (sql, format, watch) =>
  (await post(`sql?format=${format}`, statement(sql, []), watch)).blob();

/** Of a load into a table that is made if it is missing. @type {(table: string, choices: object) => string} */
export function uploadPath(table, choices) {
  const parameters = new URLSearchParams(Object.entries({ create: true, ...choices }).filter(([, value]) => value));
  return `tables/${encodeURIComponent(table)}/rows?${parameters}`;
}

/**
 * Loads all of the files or none.
 * @type {(table: string, files: File[], choices: object, watch: Watch) => Promise<{rows: number, evidence: number, created: boolean, notices: string[]}>}
 */
export async function upload(table, files, choices, watch) {
  const body = new FormData();
  files.forEach((file) => body.append("file", file));
  return (await post(uploadPath(table, choices), { body }, watch)).json();
}

/**
 * Follows all materialized views, until the signal fires.
 * @param {{limit: number, distribution_limit: number}} limits
 * @param {object} on
 * @param {(views: {view: string, definition: string | null}[]) => void} on.views
 * @param {(answer: Answer & {view: string}) => void} on.answer
 * @param {(failure: {view: string, error: object}) => void} on.failure
 * @param {() => void} on.lost The connection is tried again, and then starts with `views`.
 * @param {AbortSignal} signal
 */
export function followViews(limits, on, signal) {
  const { port } = new SharedWorker("console/relay.js");
  const address = new URL(`events?${new URLSearchParams(limits)}`, location.href).href;
  const [join, leave] = [() => port.postMessage(address), () => port.postMessage(null)];
  port.onmessage = ({ data: { type, data } }) => on[type](data && (type === "answer" ? parseAnswer : JSON.parse)(data));
  addEventListener("pageshow", join, { signal });
  addEventListener("pagehide", leave, { signal });
  signal.addEventListener("abort", () => {
    leave();
    port.close();
  });
  join();
}
