// The SQL editor, with the schema beside it.

import { run, spreadsheet } from "../api.js";
import { readCatalog } from "../catalog.js";
import { button, card, element, fill } from "../dom.js";
import { examplesFor, readable } from "../examples.js";
import { counted } from "../format.js";
import { answerView, convergence } from "../parts/answer.js";
import { createEditor } from "../parts/editor.js";
import { note } from "../parts/messages.js";
import { taskIn } from "../parts/task.js";

/** @param {import("../main.js").Context} context */
export function queryPage({ catalog, signal }) {
  const [schema, examples] = [element("div", { class: "schema" }), element("div", { class: "examples" })];
  const output = element("div", { class: "output" }, note("The answer will appear here."));
  const task = taskIn(output, signal);
  const editor = createEditor(execute);
  editor.set(sessionStorage.getItem("sql") ?? examplesFor(catalog)[0].sql);
  const remember = () => sessionStorage.setItem("sql", editor.get());
  signal.addEventListener("abort", remember);

  function execute() {
    remember();
    const sql = editor.get();
    task("Running", async (watch) => {
      const answer = await run(sql, [], watch).catch((error) => {
        if (error.line) editor.moveTo(error.line, error.column);
        throw error;
      });
      if (!isPlainQuery(sql)) showCatalog(await readCatalog(signal));
      return card(
        "Answer",
        summary(sql, answer),
        answer.notices?.map((notice) => note(notice)),
        answerView(answer),
      );
    });
  }

  function open(sql) {
    editor.set(sql);
    if (isPlainQuery(sql)) execute();
  }

  function summary(sql, answer) {
    const download = element("span");
    const save = () => taskIn(download, signal)("Saving", (watch) => spreadsheet(sql, watch).then(saveFile));
    const figures = [
      answer.columns.length > 0 && counted(answer.rows.length, "row"),
      `${Math.ceil(answer.elapsed_ms)} ms`,
    ];
    return [
      element("small", {}, figures.filter(Boolean).join(" · ")),
      convergence(answer, "Not converged"),
      isPlainQuery(sql) && [button("Save as CSV", save, { class: "quiet" }), download],
    ];
  }

  function showCatalog(relations) {
    fill(
      examples,
      examplesFor(relations).map(({ title, sql }) => button(title, () => open(sql), { class: "example" })),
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
  const runButton = button(["Run ", element("kbd", {}, "Ctrl ↵")], execute, { class: "primary" });
  return element(
    "div",
    { class: "query-page" },
    element(
      "div",
      { class: "stack" },
      element("section", { class: "card" }, editor.node, element("footer", {}, examples, runButton)),
      output,
    ),
    card("Schema", null, schema),
  );
}

/** One `SELECT`, which is safe to run unasked, or a second time. */
const isPlainQuery = (sql) => /^\s*select\b[^;]*;?\s*$/i.test(sql) && !/\binto\b/i.test(sql);

function saveFile(blob) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: "answer.csv" }).click();
  URL.revokeObjectURL(href);
}

function relationView({ name, kind, columns, key }, open) {
  const column = ({ name, type, values }) => {
    const remark = values
      ? element("small", { class: "uncertain", title: values.join(", ") }, "uncertain")
      : element("small", {}, key.includes(name) ? `${type}, key` : type);
    return element("li", {}, element("span", {}, name), remark);
  };
  // An uncertain column would multiply the rows, and LIMIT would then choose among all of them.
  const certain = columns.filter(({ values }) => !values).map(({ name }) => readable(name));
  const browse = `SELECT ${certain.length < columns.length ? certain.join(", ") : "*"} FROM ${readable(name)} LIMIT 100`;
  return element(
    "details",
    { open: columns.some(({ values }) => values) },
    element("summary", {}, element("span", {}, name), element("small", {}, kind)),
    element("ul", {}, columns.map(column)),
    button("Show rows", () => open(browse), { class: "quiet" }),
  );
}
