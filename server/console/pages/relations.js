// What a model of relations has found: each relation's size, telling phrases and example pairs.

import { records } from "../api.js";
import { literal, partOf, subjectsOf } from "../catalog.js";
import { card, element } from "../dom.js";
import { counted, percent, text } from "../format.js";
import { nothingYet } from "../parts/messages.js";
import { chooseSubject } from "../parts/subject.js";
import { taskIn } from "../parts/task.js";

const LISTS = { phrases: "Phrases", words: "Words", examples: "Examples" };

/** @param {import("../main.js").Context} context */
export function relationsPage({ catalog, address, signal }) {
  const subjects = subjectsOf(catalog, (column) => partOf(catalog, column, "parameters"));
  const advice = "Once a table has a model of relations, what it has found shows here.";
  if (subjects.length === 0) return nothingYet("No relations", advice, "#query", "Create a model");
  const { subject, chooser } = chooseSubject("relations", subjects, address);
  const found = element("div", { class: "relations" });
  const summary = `SELECT * FROM relation_summary(${literal(subject.column.model)})`;
  taskIn(found, signal).read("Summarising", async (watch) => (await records(summary, [], watch)).map(relationCard));
  return element("div", { class: "stack" }, element("div", { class: "toolbar" }, chooser), found);
}

function relationCard(row) {
  const item = (words) => element("span", { class: "chip plain" }, words);
  const list = ([column, title]) => [element("dt", {}, title), element("dd", {}, row[column]?.split("; ").map(item))];
  const size = element("small", {}, `${counted(row.size, "row")}, ${percent(row.confidence)} sure on average`);
  return card(`Relation ${text(row.relation)}`, size, element("dl", {}, Object.entries(LISTS).map(list)));
}
