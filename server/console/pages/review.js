// Cells to settle one after another: the most doubtful, those that an answer hangs on, or a random sample.

import { run } from "../api.js";
import { identifier, literal, subjectsOf } from "../catalog.js";
import { addressOf, button, card, element } from "../dom.js";
import { answerView, basisOf, convergence, MOST_ROWS } from "../parts/answer.js";
import { createAudit } from "../parts/audit.js";
import { createEditor } from "../parts/editor.js";
import { nothingYet, refusal } from "../parts/messages.js";
import { createQueue } from "../parts/queue.js";
import { chooseSubject, namesOf } from "../parts/subject.js";
import { taskIn } from "../parts/task.js";
import { undoTools } from "../parts/undo.js";
import { questionsOn } from "../questions.js";
import { onlyReads } from "../script.js";
import { onWriteEnd } from "../writes.js";

const MODES = { entropy: "Most doubtful", query: "For an answer", audit: "Audit" };

/** @type {import("../parts/queue.js").Order} */
const BY_ENTROPY = {
  title: "Most doubtful first",
  where: "m.entropy > 0",
  by: "m.entropy DESC",
  empty: "No cell is in doubt.",
};

/** @param {import("../main.js").Context} context */
export function reviewPage({ catalog, address, signal }) {
  const subjects = subjectsOf(catalog);
  const advice = "Once a table has an uncertain column, its most doubtful cells queue up here.";
  if (subjects.length === 0) return nothingYet("Nothing to review", advice, "#models", "Make a model");
  const mode = Object.hasOwn(MODES, address.get("mode")) ? address.get("mode") : "entropy";
  const { subject, chooser } = chooseSubject("review", subjects, address, { mode });
  const to = (changes) => addressOf("review", { ...namesOf(subject), mode, ...changes });

  // The query and its first answer last while documents are labelled on another page.
  const memory = JSON.stringify(["watched", namesOf(subject)]);
  const remembered = JSON.parse(sessionStorage.getItem(memory));
  const sql = address.get("query") ?? remembered?.sql ?? questionsOn(catalog, subject)[0].sql();
  const watched = remembered?.sql === sql ? remembered : { sql };
  const remember = () => sessionStorage.setItem(memory, JSON.stringify(watched));
  const watch = () => watchedAnswer(watched, remember, (query) => (location.hash = to({ query })), signal);

  function build() {
    if (mode === "entropy") return createQueue(subject, BY_ENTROPY, signal);
    const answer = watch();
    if (mode === "audit") {
      const audit = createAudit(subject, answer.refresh, signal);
      return { ...audit, above: [answer.node, audit.calibration] };
    }
    onWriteEnd(answer.refresh, signal);
    return { ...createQueue(subject, byGain(subject, sql), signal), above: answer.node };
  }

  const { node, above, onUndo } = build();
  const tab = ([name, title]) =>
    element("a", { href: to({ mode: name }), "aria-current": name === mode && "true" }, title);
  const tabs = element("span", { class: "tabs" }, Object.entries(MODES).map(tab));
  return element(
    "div",
    { class: "stack" },
    element("div", { class: "toolbar" }, chooser, tabs, undoTools(signal, onUndo)),
    above && element("div", { class: mode === "audit" ? "inspecting" : "stack" }, above),
    node,
  );
}

/** `review` gives a key of several columns as their text. @returns {import("../parts/queue.js").Order} */
function byGain({ table, column }, sql) {
  const key = `concat_ws(', ', ${table.key.map((name) => `t.${identifier(name)}`)})`;
  return {
    title: "What would narrow it most",
    join: `JOIN review(${literal(sql)}) r ON concat(r.key) = ${key}`,
    where: `r."table" = ${literal(table.name)} AND r."column" = ${literal(column.name)}`,
    by: "r.gain DESC",
    empty: `No cell of ${table.name}.${column.name} was found to narrow this answer.`,
  };
}

/** A query, and its answer beside the `first` that it gave. */
function watchedAnswer(watched, remember, onChange, signal) {
  const [status, output] = [element("span", { class: "status" }), element("div")];
  const task = taskIn(output, signal);
  const apply = () => (editor.get() === watched.sql ? refresh() : onChange(editor.get()));
  const editor = createEditor(watched.sql, apply);

  function refresh() {
    task.read("Sampling", async (watch) => {
      if (!onlyReads(watched.sql)) throw refusal("Only a query can be watched, and this SQL may write.");
      // It may have come in a link, so the server holds it to that too.
      const answer = await run(`SET TRANSACTION READ ONLY; ${watched.sql}`, [], watch);
      const previous = watched.first;
      watched.first ??= { ...answer, rows: answer.rows.slice(0, MOST_ROWS + 1) };
      remember();
      status.replaceChildren(convergence(answer, "Not converged") || "");
      return [
        answerView(answer, { previous }),
        element("footer", { class: "actions" }, element("small", {}, basisOf(answer))),
      ];
    });
  }

  refresh();
  const query = element(
    "details",
    {},
    element("summary", {}, "Its query"),
    editor.node,
    element("div", { class: "actions" }, button("Watch this query", apply)),
  );
  return { node: element("div", { class: "watched" }, card("The answer to narrow", status, query, output)), refresh };
}
