// Which rows are one thing: how many there are, the largest clusters, and the pairs that most need a verdict.

import { records, run } from "../api.js";
import { identifier, literal, subjectsOf } from "../catalog.js";
import { button, card, element } from "../dom.js";
import { counted, percent, text } from "../format.js";
import { answerView } from "../parts/answer.js";
import { probabilityBar } from "../parts/bar.js";
import { note, nothingYet } from "../parts/messages.js";
import { chooseSubject } from "../parts/subject.js";
import { taskIn } from "../parts/task.js";

const PAIRS = 12;
const CLUSTERS = 12;
const ROWS_OF_A_CLUSTER = 6;
const COLUMNS = 6;

/** @param {import("../main.js").Context} context */
export function clustersPage({ catalog, address, signal }) {
  const subjects = subjectsOf(catalog, ({ values }) => values?.length === 0);
  const advice = "Once a table has a model of duplicates, its clusters and doubtful pairs show here.";
  if (subjects.length === 0) return nothingYet("No clusters", advice, "#query", "Create a model");
  const { subject, chooser } = chooseSubject("clusters", subjects, address);
  const verdicts = catalog.find(({ name }) => name === `${subject.column.model}_verdicts`);
  const names = namesOf(subject);
  const [count, pairs, clusters] = [element("div"), element("div"), element("div")];
  const [countTask, pairsTask, clustersTask] = [count, pairs, clusters].map((node) => taskIn(node, signal));

  function refresh() {
    const howMany = `SELECT count(DISTINCT ${names.cluster}) AS clusters FROM ${names.table}`;
    countTask("Sampling", async (watch) => answerView(await run(howMany, [], watch)));
    clustersTask("Resolving", (watch) => largestClusters(names, watch));
  }

  /** Stores a verdict, if there is one, and then shows what is left in doubt. @param {unknown[]} [verdict] */
  const review = (verdict) =>
    pairsTask("Sampling", async (watch) => {
      if (verdict) await run(`INSERT INTO ${identifier(verdicts.name)} VALUES ($1, $2, $3)`, verdict, watch);
      refresh();
      return doubtfulPairs(names, verdicts && review, watch);
    });

  review();
  const aside = element("small", {}, verdicts ? "A verdict is stored at once" : "Only a model takes verdicts");
  return element(
    "div",
    { class: "stack" },
    element("div", { class: "toolbar" }, chooser),
    element(
      "div",
      { class: "stack views-page" },
      card("Doubtful pairs", aside, pairs),
      element("div", { class: "stack" }, card("How many", null, count), card("Largest clusters", null, clusters)),
    ),
  );
}

/** As SQL. The shown columns get numbered aliases, since the table's own may have any name. */
function namesOf({ table, column }) {
  const shown = table.columns.filter(({ name, values }) => !values && name !== table.key[0]).slice(0, COLUMNS);
  const own = [table.key[0], ...shown.map(({ name }) => name)].map(identifier);
  return {
    table: identifier(table.name),
    name: literal(table.name),
    key: own[0],
    cluster: identifier(column.name),
    select: (row) => own.map((name, index) => `${row}.${name} AS ${row}${index}`).join(", "),
    read: (record, row) => own.map((_, index) => record[`${row}${index}`]),
  };
}

/** Rows one under another, with the values that differ from the first row's marked. @param {unknown[][]} rows */
function rowsView(rows) {
  const cell = (value, index) =>
    element("td", { class: index > 0 && value !== rows[0][index] && "differs" }, value === null ? "" : text(value));
  return element(
    "table",
    { class: "records" },
    rows.map((row) => element("tr", {}, row.map(cell))),
  );
}

async function doubtfulPairs({ table, key, cluster, select, read }, review, watch) {
  const pairs = await records(
    `SELECT ${select("a")}, ${select("b")}, pair.p, pair.error
     FROM (SELECT a.${key} AS a, b.${key} AS b, probability() AS p, std_error() AS error
           FROM ${table} a JOIN ${table} b ON a.${cluster} = b.${cluster} AND a.${key} < b.${key}
           WHERE probability() BETWEEN 0.02 AND 0.98 ORDER BY abs(probability() - 0.5), 1, 2 LIMIT ${PAIRS}) pair
     JOIN ${table} a ON a.${key} = pair.a JOIN ${table} b ON b.${key} = pair.b ORDER BY abs(pair.p - 0.5), a0, b0`,
    [],
    watch,
  );
  const view = (pair) => {
    const judge = (label, same) => button(label, () => review([pair.a0, pair.b0, same]));
    const verdicts = review && [judge("Same", true), judge("Different", false)];
    const toolbar = element("div", { class: "toolbar" }, probabilityBar(pair.p, pair.error), verdicts);
    return element("div", { class: "cluster" }, rowsView([read(pair, "a"), read(pair, "b")]), toolbar);
  };
  return pairs.length > 0 ? pairs.map(view) : note("No pair is in doubt.");
}

async function largestClusters({ table, name, key, select, read }, watch) {
  const rows = await records(
    `SELECT ${select("t")}, r.entity_id, r.size, r.confidence
     FROM (SELECT *, dense_rank() OVER (ORDER BY size DESC, entity_id) AS place
           FROM (SELECT own, entity_id, count(*) OVER same AS size, min(confidence) OVER same AS confidence,
                        row_number() OVER (PARTITION BY entity_id ORDER BY own) AS line
                 FROM resolve(${name}) r (own, entity_id, confidence) WINDOW same AS (PARTITION BY entity_id)) sized
           WHERE size > 1 AND line <= ${ROWS_OF_A_CLUSTER}) r
     JOIN ${table} t ON t.${key} = r.own WHERE r.place <= ${CLUSTERS} ORDER BY r.place, t0`,
    [],
    watch,
  );
  const view = (members) => {
    const [{ size, confidence }] = members;
    const caption = element("small", {}, `${counted(size, "row")}, the least sure at ${percent(confidence, 1)}`);
    return element("div", { class: "cluster" }, rowsView(members.map((row) => read(row, "t"))), caption);
  };
  const clusters = [...Map.groupBy(rows, (row) => row.entity_id).values()];
  return clusters.length > 0 ? clusters.map(view) : note("Every row is alone.");
}
