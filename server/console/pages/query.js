// The SQL editor, with the schema beside it.

import { run } from "../api.js";
import { certainColumns, readCatalog, subjectsOf } from "../catalog.js";
import { button, card, element, fill, writeButton } from "../dom.js";
import { examplesFor, readable } from "../examples.js";
import { counted } from "../format.js";
import { createEditor } from "../parts/editor.js";
import { note } from "../parts/messages.js";
import { resultCard } from "../parts/result.js";
import { deadDuring, taskIn } from "../parts/task.js";
import { isSetting, onlyReads, statementsOf } from "../script.js";
import { onWriteEnd, pending } from "../writes.js";

const SCRIPT = "script";

/** @param {import("../main.js").Context} context */
export function queryPage({ catalog, isReader, signal }) {
  const [schema, examples] = [element("div", { class: "schema" }), element("div", { class: "examples" })];
  const output = element("div", { class: "output" }, note("The answer will appear here."));
  const task = taskIn(output, signal);
  const editor = createEditor(sessionStorage.getItem("sql") ?? examplesFor(catalog, isReader)[0]?.sql ?? "", execute);
  const remember = () => sessionStorage.setItem("sql", editor.get());
  signal.addEventListener("abort", remember);
  addEventListener("pagehide", remember, { signal });
  onWriteEnd(() => readCatalog(signal).then(showCatalog, () => {}), signal);

  function execute() {
    if (pending(SCRIPT)) return;
    remember();
    const sql = editor.get();
    async function work(watch) {
      const answer = await run(sql, [], watch).catch((error) => {
        if (error.line && editor.get() === sql && !signal.aborted) editor.moveTo(error.line, error.column);
        throw error;
      });
      return resultCard(sql, answer, {
        signal,
        notices: remarksOn(sql),
        subject: !isReader ? subjectIn(sql, catalog) : undefined,
      });
    }
    if (onlyReads(sql)) task.read("Running", work);
    else task.write({ id: SCRIPT, label: `Running ${opening(sql)}`, work });
  }

  function open(sql) {
    editor.replace(sql);
    if (onlyReads(sql)) execute();
  }

  function showCatalog(relations) {
    catalog = relations;
    fill(
      examples,
      examplesFor(relations, isReader).map(({ title, sql }) => button(title, () => open(sql), { class: "example" })),
    );
    const rank = (it) =>
      it.columns.some(({ values }) => values) ? -1 : ["live view", "table", "view"].indexOf(it.kind);
    const ordered = relations.toSorted((a, b) => rank(a) - rank(b));
    fill(
      schema,
      ordered.map((relation) => relationView(relation, open)),
      relations.length === 0 && note("No tables yet."),
    );
  }

  showCatalog(catalog);
  const runButton = writeButton(["Run ", element("kbd", {}, "Ctrl ↵")], execute, { class: "primary" });
  return element(
    "div",
    { class: "query-page" },
    element(
      "div",
      { class: "stack" },
      element(
        "section",
        { class: "card" },
        editor.node,
        element("footer", {}, examples, deadDuring(SCRIPT, runButton, signal)),
      ),
      output,
    ),
    card("Schema", null, schema),
  );
}

/** What an answer does not say of the script that gave it. @param {string} sql */
function remarksOn(sql) {
  const statements = statementsOf(sql);
  return [
    statements.length > 1 && `${counted(statements.length, "statement")} ran. This is the result of the last.`,
    isSetting(statements.at(-1) ?? "") && "A setting lasts for one run. Put it before the query that it is for.",
  ].filter(Boolean);
}

const opening = (sql) => statementsOf(sql)[0].split(/\s+/).slice(0, 3).join(" ");

/** The first uncertain column that some SQL names, together with its table. */
function subjectIn(sql, catalog) {
  const words = new Set(sql.toLowerCase().match(/[\p{L}\p{N}_]+/gu));
  return subjectsOf(catalog).find(({ table, column }) =>
    [table, column].every(({ name }) => words.has(name.toLowerCase())),
  );
}

function relationView({ name, kind, columns, key }, open) {
  const column = ({ name, type, values }) => {
    const remark = values
      ? element("small", { class: "uncertain", title: values.join(", ") }, "uncertain")
      : element("small", {}, key.includes(name) ? `${type}, key` : type);
    return element("li", {}, element("span", {}, name), remark);
  };
  // An uncertain column would multiply the rows, and LIMIT would then choose among all of them.
  const certain = certainColumns({ columns }).map(readable);
  const browse = `SELECT ${certain.length < columns.length ? certain.join(", ") : "*"} FROM ${readable(name)} LIMIT 100`;
  return element(
    "details",
    { open: columns.some(({ values }) => values) },
    element("summary", {}, element("span", {}, name), element("small", {}, kind)),
    element("ul", {}, columns.map(column)),
    button("Show rows", () => open(browse), { class: "quiet" }),
  );
}
