// A random sample to label in full, and the calibration that is fitted to it.

import { records } from "../api.js";
import { hasColumn, holdsTokens, identifier, literal } from "../catalog.js";
import { card, element, field, fill, link } from "../dom.js";
import { readable } from "../examples.js";
import { counted } from "../format.js";
import { onWriteEnd } from "../writes.js";
import { documentAddress, documentTitle, fileOf } from "./finder.js";
import { note } from "./messages.js";
import { createQueue } from "./queue.js";
import { createStep } from "./step.js";
import { namesOf } from "./subject.js";
import { taskIn } from "./task.js";

const FIRST_SIZE = { document: 30, row: 200 };
const [FEWEST_UNITS, MOST_UNITS] = [5, 5000];

/**
 * @param {import("../catalog.js").Subject} subject
 * @param {() => void} onCalibrated
 * @param {AbortSignal} signal
 */
export function createAudit(subject, onCalibrated, signal) {
  const { table, column } = subject;
  const [noun, unit] = hasColumn(table, "doc_id") ? ["document", ["doc_id"]] : ["row", table.key];
  const memory = JSON.stringify(["audit", namesOf(subject)]);
  let size = Number(localStorage.getItem(memory)) || FIRST_SIZE[noun];
  const aliases = unit.map((_, index) => `u${index}`);
  const sample = () =>
    `(SELECT *, row_number() OVER () AS place FROM audit(${literal(table.name)}, ${size}) a (${aliases})) s`;
  const isUnit = unit.map((name, index) => `t.${identifier(name)} = s.u${index}`).join(" AND ");

  const [progress, documents] = [element("div"), element("div")];
  const [task, step] = [taskIn(progress, signal), createStep("Calibrate", signal, onCalibrated)];
  const queue =
    !holdsTokens(table) &&
    createQueue(
      subject,
      {
        title: "The sample, in its order",
        get join() {
          return `JOIN ${sample()} ON ${isUnit}`;
        },
        by: "s.place",
        empty: "The whole sample is labelled. Calibrate, or make it larger.",
      },
      signal,
    );

  const refresh = () =>
    task.read("Drawing the sample", async (watch) => {
      const units = await records(
        `SELECT s.place, s.u0, ${fileOf(table)} AS file, count(*) AS cells, count(observed(t.${identifier(column.name)})) AS labelled
         FROM ${sample()} JOIN ${identifier(table.name)} t ON ${isUnit} GROUP BY s.place, s.u0 ORDER BY s.place`,
        [],
        watch,
      );
      return () => show(units);
    });

  /** Only the units before the first gap count. Any first few are a random sample, and those that were easy are not. */
  function show(units) {
    const gap = units.findIndex(({ cells, labelled }) => labelled < cells);
    const ready = gap < 0 ? units.length : gap;
    const bar = element("progress", { value: ready, max: units.length || 1, "aria-label": "Labelled" });
    fill(progress, element("div", { class: "task" }, bar, `${ready} of ${counted(units.length, noun)} labelled`));
    const wanting = `Label the first ${counted(FEWEST_UNITS, noun)} in full, at the least. One that is skipped holds up those after it.`;
    step.offer(undefined, () => (ready < FEWEST_UNITS ? wanting : calibration(ready)));
    if (!queue)
      fill(
        documents,
        units.map(documentView),
        units.length === 0 && note("Every document has trained the model, so none can judge it."),
      );
  }

  function calibration(units) {
    const [cell, columns] = [readable(column.name), unit.map(readable).join(", ")];
    return {
      sql: `CALIBRATE ${readable(table.name)} SET ${cell} = observed(${cell})
WHERE ${unit.length > 1 ? `(${columns})` : columns} IN (SELECT ${columns} FROM audit(${literal(table.name)}, ${units}))`,
      label: `Calibrating ${table.name}.${column.name}`,
      outcome: `Calibrated on ${counted(units, noun)}. Four times as many would halve the model's share of an interval.`,
    };
  }

  const documentView = ({ u0: document, file, cells, labelled }) =>
    element(
      "div",
      { class: "listed" },
      link(documentTitle(document, file), documentAddress(subject, { document, audit: "" })),
      element(
        "small",
        { class: labelled === cells && "settled" },
        `${labelled.toLocaleString("en")} of ${counted(cells, "token")} labelled`,
      ),
    );

  function onchange() {
    if (!sizeInput.reportValidity()) return;
    localStorage.setItem(memory, (size = sizeInput.valueAsNumber));
    refresh();
    if (queue) queue.refresh();
  }

  const sizeInput = element("input", {
    type: "number",
    value: size,
    min: FEWEST_UNITS,
    max: MOST_UNITS,
    required: true,
    onchange,
  });
  onWriteEnd(refresh, signal);
  refresh();
  const advice = element("small", {}, "Correct each one, and then accept the rest of it");
  return {
    calibration: card("Random sample", field("Size", sizeInput), progress, step.nodes),
    node: queue ? queue.node : card("The sample, in its order", advice, documents),
    onUndo: queue ? queue.onUndo : undefined,
  };
}
