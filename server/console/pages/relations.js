// What a model of relations has found: each relation's size, telling phrases, example pairs and sentences, and its name.

import { records, run } from "../api.js";
import { columnArguments, hasColumn, identifier, literal, partOf, subjectsOf } from "../catalog.js";
import { decideOne, intended, slotOf } from "../decisions.js";
import { addressOf, card, element, link, linkButton, offsetIn, writeButton } from "../dom.js";
import { counted, percent, text } from "../format.js";
import { probabilityBar } from "../parts/bar.js";
import { note, nothingYet } from "../parts/messages.js";
import { chooseSubject, namesOf } from "../parts/subject.js";
import { taskIn } from "../parts/task.js";
import { undoTools } from "../parts/undo.js";
import { namesIn } from "../stores.js";
import { onQueueChange } from "../writes.js";

const LISTS = { phrases: "Phrases", words: "Words", examples: "Examples" };
const SENTENCES = 50;

/** @param {import("../main.js").Context} context */
export function relationsPage({ catalog, address, signal }) {
  const subjects = subjectsOf(catalog, ({ modelKind }) => modelKind === "relations");
  const advice = "Once a table has a model of relations, what it has found shows here.";
  if (subjects.length === 0) return nothingYet("No relations", advice, "#models", "Make a model");
  const { subject, chooser } = chooseSubject("relations", subjects, address);
  const names = partOf(catalog, subject.column.model, "names");
  const to = (parameters) => addressOf("relations", { ...namesOf(subject), ...parameters });
  const opened = address.get("relation");
  const found = element("div", { class: opened === null && "relations" });

  taskIn(found, signal).read("Summarising", async (watch) => {
    const named = names ? (await run(`SELECT relation, name FROM ${identifier(names.name)}`, [], watch)).rows : [];
    const nameOf = (relation) => named.find(([own]) => String(own) === String(relation))?.[1] ?? null;
    if (opened !== null) {
      const offset = offsetIn(address);
      const rows = await readSentences(subject, opened, offset, watch);
      return sentencesCard(titleOf(opened, nameOf(opened)), rows, offset, (offset) => to({ relation: opened, offset }));
    }
    const summary = await records(`SELECT * FROM relation_summary(${literal(subject.column.model)})`, [], watch);
    return summary.map((row) => {
      const slot = names && slotOf(namesIn(names), [row.relation], titleOf(row.relation), nameOf(row.relation));
      return relationCard(row, slot, to({ relation: row.relation }), signal);
    });
  });
  const tools = opened === null ? undoTools(signal) : link("All relations", to());
  return element("div", { class: "stack" }, element("div", { class: "toolbar" }, chooser, tools), found);
}

const titleOf = (relation, name) => `Relation ${text(relation)}${name ? `: ${name}` : ""}`;

/** @param {import("../decisions.js").Slot | undefined} slot Of its name. */
function relationCard(row, slot, sentences, signal) {
  const item = (words) => element("span", { class: "chip plain" }, words);
  const list = ([column, title]) => [element("dt", {}, title), element("dd", {}, row[column]?.split("; ").map(item))];
  const size = element("small", {}, `${counted(row.size, "row")}, ${percent(row.confidence)} sure on average`);
  const title = element("span", {}, titleOf(row.relation));
  const showName = (name) => (title.textContent = titleOf(row.relation, name));
  const footer = element("footer", {}, slot && namingForm(slot, showName, signal), link("Sentences", sentences));
  return card(title, size, element("dl", {}, Object.entries(LISTS).map(list)), footer);
}

function namingForm(slot, showName, signal) {
  const input = element("input", { "aria-label": `Name of ${slot.title}`, placeholder: "A name", autocomplete: "off" });
  let shown;
  function update() {
    if (intended(slot) === shown) return;
    showName((shown = intended(slot)));
    input.value = shown ?? "";
  }
  function onsubmit(event) {
    event.preventDefault();
    decideOne(slot, input.value.trim() || null);
  }
  onQueueChange(update, signal);
  update();
  return element("form", { class: "field", onsubmit }, input, writeButton("Name it"));
}

/** The rows whose likeliest relation this is, the surest first. */
async function readSentences(subject, relation, offset, watch) {
  const { table, column } = subject;
  // The model's options say which columns it reads.
  const [[definition]] = (await run(`SHOW CREATE MODEL ${identifier(column.model)}`, [], watch)).rows;
  const optionOf = (role) =>
    new RegExp(`[( ]"?${role}"? = '((?:''|[^'])*)'`).exec(definition)?.[1].replaceAll("''", "'");
  const part = (role) => {
    const name = optionOf(role) ?? role;
    return `${hasColumn(table, name) ? `t.${identifier(name)}` : "NULL"} AS ${identifier(role)}`;
  };
  const keys = table.key.map(identifier);
  return records(
    `SELECT ${["head", "tail", "prefix", "infix", "suffix", "head_first"].map(part)}, m.probability AS sureness, m.observed
     FROM ${identifier(table.name)} t JOIN marginals(${columnArguments(subject)}) m ON ${keys.map((key) => `m.${key} = t.${key}`).join(" AND ")}
     WHERE m.best = $1 ORDER BY m.probability DESC, ${keys.map((key) => `t.${key}`)} LIMIT ${SENTENCES + 1} OFFSET ${offset}`,
    [relation],
    watch,
  );
}

function sentencesCard(title, rows, offset, from) {
  const view = ({ head, tail, prefix, infix, suffix, head_first, sureness, observed }) => {
    const entities = Object.entries({ head, tail }).map(([role, name]) => element("mark", { title: role }, text(name)));
    const [first, second] = head_first === false || head_first === 0 ? entities.toReversed() : entities;
    const sentence = element(
      "p",
      { class: "context" },
      [prefix, first, infix, second, suffix].map((part) => [part, " "]),
    );
    return element(
      "div",
      { class: "listed sentence" },
      sentence,
      probabilityBar(sureness, observed === null ? null : 0),
    );
  };
  const earlier = linkButton("‹ Surer", offset > 0 && from(Math.max(0, offset - SENTENCES)));
  const later = linkButton("Less sure ›", rows.length > SENTENCES && from(offset + SENTENCES));
  const list = rows.length > 0 ? rows.slice(0, SENTENCES).map(view) : note("No row is likeliest to have it.");
  return card(title, element("small", {}, "The surest first"), list, element("footer", {}, earlier, later));
}
