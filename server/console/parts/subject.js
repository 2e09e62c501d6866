// The choice of an uncertain column, kept in the address.

import { addressOf, element, field } from "../dom.js";
import { kindOf, kindsOf, OUTSIDE } from "../tags.js";

/** @typedef {import("../catalog.js").Subject} Subject */

/** @param {Subject} subject */
export const namesOf = ({ table, column }) => ({ table: table.name, column: column.name });

/** @type {(page: string, subjects: Subject[], address: URLSearchParams, kept?: object) => {subject: Subject, chooser: HTMLElement}} */
export function chooseSubject(page, subjects, address, kept) {
  const isNamed = ({ table, column }) => table.name === address.get("table") && column.name === address.get("column");
  const subject = subjects.find(isNamed) ?? subjects[0];
  const onchange = (event) =>
    (location.hash = addressOf(page, { ...namesOf(subjects[event.target.selectedIndex]), ...kept }));
  const option = (it) => element("option", { selected: it === subject }, `${it.table.name}.${it.column.name}`);
  return { subject, chooser: field("Column", element("select", { onchange }, subjects.map(option))) };
}

const HUES = [255, 55, 155, 320, 200, 20, 110, 290];

/** One hue for each kind of value, shared by `B-` and `I-`. `O` has none. @type {(subject: Subject, value: unknown) => number | undefined} */
export function hueOf({ column }, value) {
  const kinds = kindsOf(column).filter((kind) => kind !== OUTSIDE);
  return HUES[kinds.indexOf(kindOf(value)) % HUES.length];
}

/** @type {(subject: Subject, value: unknown) => HTMLElement} */
export function valueChip(subject, value) {
  const hue = hueOf(subject, value);
  return element("span", { class: hue ? "chip" : "chip plain", style: { "--hue": hue ?? 0 } }, String(value));
}
