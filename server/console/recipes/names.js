// Recipes that find names in text, and match them.

import { literal, unusedName } from "../catalog.js";
import { element, field, select } from "../dom.js";
import { readable } from "../examples.js";
import { OUTSIDE } from "../tags.js";
import { columnFor, createModel, keyChoice, TRAIN_IT } from "./common.js";

const TAGGER = "dslim/distilbert-NER";
const LABEL = "label";
const LABEL_THEM = ["Before you make a model that learns from it, label some", "documents"];

const labelsOf = (table) => ({ table: table.name, column: columnFor(table, LABEL) });

function taggerChoice() {
  const tagger = element("input", { value: TAGGER, required: true, size: 24 });
  return {
    controls: [field("Tagger", tagger), element("small", {}, "The server downloads it once, unless it has it.")],
    options: () => ({ pretrained: tagger.value.trim() }),
  };
}

/** The kinds of names, and the SQL that adds a column of their labels in BIO. */
function kindsChoice() {
  const kinds = element("input", { value: "PER, ORG, LOC", required: true, size: 24 });
  function sql({ table, column }) {
    const labels = [...new Set(kinds.value.match(/[^\s,]+/g))].flatMap((kind) => [`B-${kind}`, `I-${kind}`]);
    const values = [OUTSIDE, ...labels].map(literal).join(", ");
    return `ALTER TABLE ${readable(table)} ADD ${readable(column)} TEXT\nUNCERTAIN (${values})`;
  }
  return { controls: field("Kinds", kinds), sql };
}

export const namesFromLabels = (table) => ({
  title: "Names, learned from labels",
  name: `${table.name}_ner`,
  controls: [],
  sql: (name) => createModel(name, labelsOf(table), "named_entities"),
  on: () => labelsOf(table),
  next: TRAIN_IT,
});

export function namesFromTagger(table) {
  const { controls, options } = taggerChoice();
  return {
    title: "Names, from a pretrained tagger",
    name: `${table.name}_ner`,
    controls,
    sql: (name) => createModel(name, labelsOf(table), "named_entities", options()),
    on: () => labelsOf(table),
  };
}

export function kindsOfTokens(table) {
  const [kinds, on] = [kindsChoice(), (column) => ({ table: table.name, column })];
  return {
    title: "Names that you will label yourself",
    name: unusedName(table.columns, LABEL),
    controls: kinds.controls,
    sql: (name) => kinds.sql(on(name)),
    on,
    next: LABEL_THEM,
  };
}

/** @type {(table: import("../catalog.js").Relation, keys: string[], texts: string[]) => import("./all.js").Recipe} */
export function namesInText(table, keys, texts) {
  const [key, text, { controls, options }] = [keyChoice(table, keys), select(texts), taggerChoice()];
  return {
    title: "Names in a text, from a pretrained tagger",
    name: `${table.name}_ner`,
    controls: [key.controls, field("Text", text), controls],
    sql: (name) =>
      key.sql() + createModel(name, { table: table.name, column: text.value }, "named_entities", options()),
    on: (name) => ({ table: `${name}_tokens`, column: LABEL }),
  };
}

export function tokensOfText(table, keys, texts) {
  const [key, text, kinds] = [keyChoice(table, keys), select(texts), kindsChoice()];
  const on = (name) => ({ table: name, column: LABEL });
  const tokens = (name) => createModel(name, { table: table.name, column: text.value }, "tokens");
  return {
    title: "Names in a text, that you will label yourself",
    name: `${table.name}_tokens`,
    controls: [key.controls, field("Text", text), kinds.controls],
    sql: (name) => `${key.sql()}${tokens(name)};\n${kinds.sql(on(name))}`,
    on,
    next: LABEL_THEM,
  };
}

export function entities(table, column) {
  const on = { table: table.name, column: column.name };
  return {
    title: `Entities: which names in ${column.name} are one thing`,
    name: `${table.madeBy?.table ?? table.name}_entities`,
    controls: [],
    sql: (name) => createModel(name, on, "entities"),
    on: () => ({ ...on, question: "entities" }),
  };
}
