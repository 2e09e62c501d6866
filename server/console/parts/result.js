// An answer, with how far to trust it, what to do about that, and the means to save it.

import { download } from "../api.js";
import { addressOf, button, card, element, link } from "../dom.js";
import { counted } from "../format.js";
import { onlyReads, statementsOf } from "../script.js";
import { answerView, basisOf, convergence, MOST_ROWS } from "./answer.js";
import { note } from "./messages.js";
import { namesOf } from "./subject.js";
import { taskIn } from "./task.js";

const FILES = [
  { title: "CSV", format: "spreadsheet", extension: "csv" },
  { title: "Parquet", format: "parquet", extension: "parquet" },
];

/**
 * @param {string} sql
 * @param {import("../api.js").Answer} answer
 * @param {object} options
 * @param {AbortSignal} options.signal
 * @param {string} [options.file] What to save it as.
 * @param {boolean} [options.isCut] Whether the SQL has more rows than were fetched.
 * @param {import("../catalog.js").Subject} [options.subject] The column whose labels would narrow it.
 * @param {string[]} [options.notices] Besides the answer's own.
 */
export function resultCard(sql, answer, { signal, file = "answer", isCut, subject, notices = [] }) {
  const [hasRows, saving] = [answer.columns.length > 0, element("div")];
  const task = taskIn(saving, signal);
  const saveButton = ({ title, format, extension }) => {
    const work = async (watch) => saveFile(await download(sql, format, watch), `${file}.${extension}`);
    return button(`Save as ${title}`, () => task.read("Saving", work), { class: "quiet" });
  };
  const rows = isCut ? `over ${counted(MOST_ROWS, "row")}` : counted(answer.rows.length, "row");
  const summary = [
    element("small", {}, hasRows && `${rows} · `, `${Math.ceil(answer.elapsed_ms)} ms`),
    convergence(answer, "Not converged"),
    hasRows && onlyReads(sql) && FILES.map(saveButton),
  ];
  const basis = basisOf(answer);
  const footer = basis && element("footer", {}, element("small", {}, basis), remedies(sql, subject));
  const remarks = [...notices, ...(answer.notices ?? [])].map((notice) => note(notice));
  return card("Answer", summary, saving, remarks, answerView(answer), footer);
}

function remedies(sql, subject) {
  if (!subject?.column.values.length || !onlyReads(sql) || statementsOf(sql).length > 1) return null;
  const to = (mode) => addressOf("review", { ...namesOf(subject), mode, query: sql });
  return [link("Audit a sample", to("audit")), link("Review what it hangs on", to("query"))];
}

function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
