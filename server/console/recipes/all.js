// The ready-made models that fit a table, each with its choices and the SQL that makes it.

import { run } from "../api.js";
import { entitiesOn, hasColumn, holdsNames, holdsTokens, ownTables } from "../catalog.js";
import { readable } from "../examples.js";
import { entities, kindsOfTokens, namesFromLabels, namesFromTagger, namesInText, tokensOfText } from "./names.js";
import { relationsOfNames, relationsOfPairs } from "./relations.js";
import { duplicates, scores } from "./rows.js";

/**
 * @typedef {import("../catalog.js").Relation} Relation
 *
 * @typedef {object} Recipe
 * @property {string} title
 * @property {string} name The one that is suggested.
 * @property {import("../dom.js").Child} controls
 * @property {(name: string) => string | false} sql There is none while a choice is `wanting`.
 * @property {string} [wanting]
 * @property {(name: string) => {table: string, column: string}} on Where its results will be.
 * @property {[string, string]} [next] What to do then, up to the name of a page. By default, to see its results.
 */

const SENTENCE = ["head", "tail", "prefix", "infix", "suffix"];
/** A column is taken for prose if its values have this many characters on average. */
const SHORTEST_PROSE = 40;

/** @type {(catalog: Relation[], table: Relation, watch: import("../api.js").Watch) => Promise<Recipe[]>} */
export async function recipesFor(catalog, table, watch) {
  if (holdsTokens(table) && hasColumn(table, "sent_id")) return forTokens(catalog, table, watch);
  const { keys, texts } = await survey(table, watch);
  const hasOneKey = table.key.length <= 1;
  return [
    SENTENCE.every((name) => hasColumn(table, name)) && relationsOfPairs(table, keys),
    hasOneKey && texts.length > 0 && [namesInText(table, keys, texts), tokensOfText(table, keys, texts)],
    hasOneKey && !table.columns.some(({ values }) => values?.length === 0) && duplicates(table, keys),
    ownTables(catalog).flatMap((source) => (source === table ? [] : scores(table, keys, source))),
  ]
    .flat()
    .filter(Boolean);
}

async function forTokens(catalog, table, watch) {
  const tagged = table.columns.filter((column) => holdsNames({ table, column }));
  const onNames = tagged.flatMap((column) => [
    !entitiesOn({ table, column }) && entities(table, column),
    relationsOfNames(catalog, table, column),
  ]);
  if (tagged.some(({ model }) => model)) return onNames.filter(Boolean);
  const sql = `SELECT 1 FROM ${readable(table.name)} WHERE truth::text <> 'O' LIMIT 1`;
  const hasTruth = hasColumn(table, "truth") && (await run(sql, [], watch)).rows.length > 0;
  return [
    (hasTruth || tagged.length > 0) && namesFromLabels(table),
    namesFromTagger(table),
    tagged.length === 0 && kindsOfTokens(table),
    ...onNames,
  ].filter(Boolean);
}

/** The columns that could be the key, if there is none, and those that hold prose, the longest first. */
async function survey(table, watch) {
  const having = (types) =>
    table.columns.flatMap(({ name, type, values }) => (!values && types.test(type) ? name : []));
  const [keys, texts] = [
    table.key.length > 0 ? [] : having(/^(smallint|integer|bigint|text)$/),
    having(/^(text|character)/),
  ];
  const measures = [
    ...keys.map((name) => `count(DISTINCT ${readable(name)}) = count(*)`),
    ...texts.map((name) => `avg(length(${readable(name)}))::float8`),
  ];
  const [found] = (await run(`SELECT ${[...measures, "count(*)"]} FROM ${readable(table.name)}`, [], watch)).rows;
  const lengthOf = (name) => found[keys.length + texts.indexOf(name)];
  const prose = texts.filter((name) => lengthOf(name) >= SHORTEST_PROSE);
  return {
    keys: keys.filter((name, index) => found[index] && !prose.includes(name)),
    texts: prose.sort((a, b) => lengthOf(b) - lengthOf(a)),
  };
}
