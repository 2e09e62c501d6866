// A form that writes a TRAIN statement, and runs it.

import { run } from "../api.js";
import { hasColumn, holdsTokens, literal, partOf, subjectsOf } from "../catalog.js";
import { card, element, field, fill, select, writeButton } from "../dom.js";
import { readable } from "../examples.js";
import { coloured } from "./editor.js";
import { note } from "./messages.js";
import { deadDuring, taskIn } from "./task.js";

const METHODS = ["likelihood", "samplerank"];
const TRAINING = "training";

/** @type {(catalog: import("../catalog.js").Relation[], signal: AbortSignal) => HTMLElement} */
export function trainingCard(catalog, signal) {
  const lessons = lessonsOf(catalog);
  if (lessons.length === 0)
    return card("Train", null, note("Load labelled tokens, or declare an uncertain column, to train a model."));

  const [outcome, preview] = [element("div"), element("pre", { class: "definition" })];
  const task = taskIn(outcome, signal);
  const [lesson, method] = [select(lessons.map(({ title }) => title)), select(METHODS)];
  const statement = () => {
    const { model, training, hasMethod } = lessons[lesson.selectedIndex];
    return `${model}${training}${hasMethod ? ` WITH (method = ${literal(method.value)})` : ""}`;
  };
  function onchange() {
    method.disabled = !lessons[lesson.selectedIndex].hasMethod;
    fill(preview, coloured(statement()));
  }

  function onsubmit(event) {
    event.preventDefault();
    const [sql, chosen] = [statement(), lessons[lesson.selectedIndex]];
    async function work(watch) {
      const { notices = [], elapsed_ms } = await run(sql, [], watch);
      chosen.model = "";
      onchange();
      return [
        note(`Trained in ${(elapsed_ms / 1000).toFixed(2)} s.`),
        notices.map((it) => note(it)),
      ];
    }
    task.write({ id: TRAINING, label: `Training ${chosen.title}`, work });
  }

  onchange();
  const controls = [
    field("Learn", lesson),
    field("Method", method),
    deadDuring(TRAINING, writeButton("Train", undefined, { class: "primary" }), signal),
  ];
  const form = element("form", { onsubmit, onchange }, preview, element("div", { class: "toolbar" }, controls));
  return card("Train", element("small", {}, "Changes weights, never data"), form, outcome);
}

/** What could be learned from what. Labelled tokens with no uncertain column get a ready-made model first. */
function lessonsOf(catalog) {
  const lesson = (table, column, source, target, model = "") => ({
    title: `${table.name}.${column} from ${source}`,
    training: `TRAIN ${readable(table.name)} SET ${readable(column)} = ${target}`,
    model,
    hasMethod: true,
  });
  const declared = subjectsOf(catalog).flatMap(({ table, column }) => {
    const sources = table.columns.filter(
      ({ name, type, values }) => !values && type === column.type && !table.key.includes(name),
    );
    const names = sources.map(({ name }) => name).sort((a, b) => (b === "truth") - (a === "truth"));
    const fromEvidence = lesson(table, column.name, "its evidence", `observed(${readable(column.name)})`);
    return [...names.map((name) => lesson(table, column.name, name, readable(name))), fromEvidence];
  });
  const isBare = (table) =>
    holdsTokens(table) &&
    hasColumn(table, "truth") &&
    table.columns.every(({ name, values }) => !values && name !== "label");
  const model = ({ name }) =>
    `CREATE MODEL ${readable(`${name}_names`)} ON ${readable(name)} (label) USING named_entities;\n`;
  const learnsAlone = (column) =>
    partOf(catalog, column, "parameters") ??
    (partOf(catalog, column, "verdicts") && !partOf(catalog, column, "phrases"));
  const unlabelled = subjectsOf(catalog, learnsAlone).map(({ column }) => ({
    title: `${column.model}, without labels`,
    training: `TRAIN MODEL ${readable(column.model)}`,
    model: "",
  }));
  return [
    ...catalog.filter(isBare).map((table) => lesson(table, "label", "truth", "truth", model(table))),
    ...unlabelled,
    ...declared,
  ];
}
