// Which rows are one thing: how many there are, the largest clusters, and the pairs that most need a verdict.

import { records, run } from "../api.js";
import { identifier, literal, partOf, subjectsOf } from "../catalog.js";
import { decide, DIFFERENT, intended, SAME, verdictOn } from "../decisions.js";
import { addressOf, button, card, element, writeButton } from "../dom.js";
import { counted, percent, text } from "../format.js";
import { answerView } from "../parts/answer.js";
import { probabilityBar } from "../parts/bar.js";
import { note, nothingYet } from "../parts/messages.js";
import { chooseSubject, namesOf } from "../parts/subject.js";
import { taskIn } from "../parts/task.js";
import { onQueueChange, onWriteEnd, pending } from "../writes.js";

const PAIRS = 12;
const CLUSTERS = 12;
const ROWS_OF_A_CLUSTER = 6;

/** @param {import("../main.js").Context} context */
export function clustersPage({ catalog, address, signal }) {
  const subjects = subjectsOf(catalog, ({ values }) => values?.length === 0);
  const advice = "Once a table has a model of duplicates, its clusters and doubtful pairs show here.";
  if (subjects.length === 0) return nothingYet("No clusters", advice, "#query", "Create a model");
  const { subject, chooser } = chooseSubject("clusters", subjects, address);
  const verdicts = partOf(catalog, subject.column, "verdicts");
  const showsJudged = verdicts && address.has("verdicts");
  const names = sqlNames(subject);
  const [count, pairs, clusters] = [element("div"), element("div"), element("div")];
  const [countTask, pairsTask, clustersTask] = [count, pairs, clusters].map((node) => taskIn(node, signal));

  function refresh() {
    const howMany = `SELECT count(DISTINCT ${names.cluster}) AS clusters FROM ${names.table}`;
    countTask.read("Sampling", async (watch) => answerView(await run(howMany, [], watch)));
    clustersTask.read("Resolving", (watch) => largestClusters(names, watch));
  }

  /** A pair stays in its place after a verdict, so that no other slides under the pointer. */
  function showPairs(offset = 0) {
    pairsTask.read("Sampling", async (watch) => {
      const found = await (showsJudged ? judgedPairs(names, verdicts, offset, watch) : doubtfulPairs(names, watch));
      const view = (pair) => {
        const controls =
          verdicts && verdictButtons(verdictOn(subject.table, verdicts, [pair.a0, pair.b0], pair.same), signal);
        const toolbar = element(
          "div",
          { class: "toolbar" },
          !showsJudged && probabilityBar(pair.p, pair.error),
          controls,
        );
        return element(
          "div",
          { class: "cluster" },
          rowsView(names, [names.read(pair, "a"), names.read(pair, "b")]),
          toolbar,
        );
      };
      if (found.length === 0) return note(showsJudged ? "No more verdicts." : "No pair is in doubt.");
      const more = button("More pairs", () => showPairs(offset + PAIRS));
      return [found.map(view), verdicts && element("div", { class: "actions" }, more)];
    });
  }

  onWriteEnd(refresh, signal);
  refresh();
  showPairs();
  const other = addressOf("clusters", { ...namesOf(subject), ...(!showsJudged && { verdicts: "" }) });
  const aside = verdicts
    ? element("a", { href: other }, showsJudged ? "Show doubtful pairs" : "Show verdicts")
    : element("small", {}, "Only a model takes verdicts");
  return element(
    "div",
    { class: "stack" },
    element("div", { class: "toolbar" }, chooser),
    element(
      "div",
      { class: "stack views-page" },
      card(showsJudged ? "Verdicts" : "Doubtful pairs", aside, pairs),
      element("div", { class: "stack" }, card("How many", null, count), card("Largest clusters", null, clusters)),
    ),
  );
}

/** As SQL. The shown columns get numbered aliases, since the table's own may have any name. */
function sqlNames({ table, column }) {
  const shown = table.columns.filter(({ name, values }) => !values && name !== table.key[0]);
  const headings = [table.key[0], ...shown.map(({ name }) => name)];
  const own = headings.map(identifier);
  return {
    headings,
    table: identifier(table.name),
    name: literal(table.name),
    key: own[0],
    cluster: identifier(column.name),
    select: (row) => own.map((name, index) => `${row}.${name} AS ${row}${index}`).join(", "),
    read: (record, row) => own.map((_, index) => record[`${row}${index}`]),
  };
}

/** Rows one under another, with the values that differ from the first row's marked. */
function rowsView({ headings }, rows) {
  const cell = (value, index) =>
    element("td", { class: index > 0 && value !== rows[0][index] && "differs" }, value === null ? "" : text(value));
  const head = element(
    "tr",
    {},
    headings.map((name) => element("th", {}, name)),
  );
  const body = rows.map((row) => element("tr", {}, row.map(cell)));
  return element(
    "div",
    { class: "records" },
    element("table", {}, element("thead", {}, head), element("tbody", {}, body)),
  );
}

/** @type {(verdict: import("../decisions.js").Decision, signal: AbortSignal) => HTMLElement[]} */
function verdictButtons(verdict, signal) {
  const values = [SAME, DIFFERENT, null];
  const isDead = (value) => Boolean(pending(verdict.id)) || value === verdict.stored;
  const buttons = values.map((value) =>
    writeButton(value ?? "Take back", () => isDead(value) || decide(verdict, value)),
  );
  const update = () =>
    values.forEach((value, index) => {
      buttons[index].ariaDisabled = String(isDead(value));
      if (value !== null) buttons[index].ariaPressed = String(value === intended(verdict));
    });
  onQueueChange(update, signal);
  update();
  return buttons;
}

const judgedPairs = ({ table, key, select }, verdicts, offset, watch) =>
  records(
    `SELECT ${select("a")}, ${select("b")}, v.same
     FROM ${identifier(verdicts.name)} v JOIN ${table} a ON a.${key} = v.a JOIN ${table} b ON b.${key} = v.b
     ORDER BY a0, b0 LIMIT ${PAIRS} OFFSET ${offset}`,
    [],
    watch,
  );

const doubtfulPairs = ({ table, key, cluster, select }, watch) =>
  records(
    `SELECT ${select("a")}, ${select("b")}, pair.p, pair.error
     FROM (SELECT a.${key} AS a, b.${key} AS b, probability() AS p, std_error() AS error
           FROM ${table} a JOIN ${table} b ON a.${cluster} = b.${cluster} AND a.${key} < b.${key}
           WHERE probability() BETWEEN 0.02 AND 0.98 ORDER BY abs(probability() - 0.5), 1, 2 LIMIT ${PAIRS}) pair
     JOIN ${table} a ON a.${key} = pair.a JOIN ${table} b ON b.${key} = pair.b ORDER BY abs(pair.p - 0.5), a0, b0`,
    [],
    watch,
  );

async function largestClusters(names, watch) {
  const { table, name, key, select, read } = names;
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
    return element(
      "div",
      { class: "cluster" },
      rowsView(
        names,
        members.map((row) => read(row, "t")),
      ),
      caption,
    );
  };
  const clusters = [...Map.groupBy(rows, (row) => row.entity_id).values()];
  return clusters.length > 0 ? clusters.map(view) : note("Every row is alone.");
}
