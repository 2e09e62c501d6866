// Which rows are one thing: how many there are, the largest clusters, and the pairs that most need a verdict.

import { records, run } from "../api.js";
import { constant, identifier, literal, subjectsOf } from "../catalog.js";
import { decide, decideOne, intended, slotOf, stored } from "../decisions.js";
import { addressOf, button, card, element, link, writeButton } from "../dom.js";
import { counted, percent } from "../format.js";
import { membersOf } from "../members.js";
import { answerView, basisOf, convergence } from "../parts/answer.js";
import { probabilityBar } from "../parts/bar.js";
import { note, nothingYet } from "../parts/messages.js";
import { pairView, rowsView } from "../parts/records.js";
import { chooseSubject, namesOf } from "../parts/subject.js";
import { taskIn } from "../parts/task.js";
import { undoTools } from "../parts/undo.js";
import { DIFFERENT, SAME, verdictsIn } from "../stores.js";
import { onQueueChange, onWriteEnd, pending } from "../writes.js";

const PAIRS = 12;
const CLUSTERS = 12;
const ROWS_OF_A_CLUSTER = 6;

/** @param {import("../main.js").Context} context */
export function clustersPage({ catalog, address, signal }) {
  const subjects = subjectsOf(catalog, ({ values }) => values?.length === 0);
  const advice = "Once a table has a model of duplicates or of entities, its clusters and doubtful pairs show here.";
  if (subjects.length === 0) return nothingYet("No clusters", advice, "#models", "Make a model");
  const { subject, chooser } = chooseSubject("clusters", subjects, address);
  const members = membersOf(catalog, subject);
  const { verdicts } = members;
  const showsJudged = verdicts && address.has("verdicts");
  const sought = element("input", { type: "search", placeholder: "Any value", "aria-label": "Find a cluster" });
  const [count, pairs, clusters] = [element("div"), element("div"), element("div")];
  const [countTask, pairsTask, clustersTask] = [count, pairs, clusters].map((node) => taskIn(node, signal));

  function refresh() {
    const howMany = `SELECT count(DISTINCT ${identifier(subject.column.name)}) AS clusters FROM ${members.counted}`;
    countTask.read("Sampling", async (watch) => {
      const answer = await run(howMany, [], watch);
      const trust = [convergence(answer, "Not converged"), element("small", {}, basisOf(answer))];
      return [answerView(answer), element("div", { class: "actions toolbar" }, trust)];
    });
    showClusters();
  }

  const showClusters = () =>
    clustersTask.read("Resolving", async (watch) => {
      const found = await largestClusters(subject, members, sought.value.trim(), watch);
      if (found.length === 0)
        return note(sought.value.trim() ? `No ${members.noun} has that.` : `Every ${members.noun} is alone.`);
      const rowOf = await readRows(
        members,
        found.flatMap((cluster) => cluster.slice(0, ROWS_OF_A_CLUSTER).map(({ key }) => key)),
        watch,
      );
      const verdictOf = verdicts && (await readVerdicts(verdicts, found.flat(), watch));
      return found.map((cluster) => clusterView(members, cluster, rowOf, verdictOf, signal));
    });

  function onsubmit(event) {
    event.preventDefault();
    showClusters();
  }

  /** A pair stays in its place after a verdict, so that no other slides under the pointer. */
  function showPairs(offset = 0) {
    pairsTask.read("Sampling", async (watch) => {
      const found = await (showsJudged ? judgedPairs(verdicts, offset, watch) : doubtfulPairs(subject, members, watch));
      if (found.length === 0) return note(showsJudged ? "No more verdicts." : "No pair is in doubt.");
      const rowOf = await readRows(
        members,
        found.flatMap(({ a, b }) => [a, b]),
        watch,
      );
      const view = ({ a, b, same, p, error }) => {
        const controls =
          verdicts && element("span", { class: "field" }, verdictButtons(verdictOn(verdicts, [a, b], same), signal));
        const toolbar = element("div", { class: "toolbar" }, !showsJudged && probabilityBar(p, error), controls);
        return element("div", { class: "cluster" }, pairView(members.headings, [a, b].map(rowOf)), toolbar);
      };
      const more = button("More pairs", () => showPairs(offset + PAIRS));
      return [found.map(view), verdicts && element("div", { class: "actions" }, more)];
    });
  }

  onWriteEnd(refresh, signal);
  refresh();
  showPairs();
  const other = addressOf("clusters", { ...namesOf(subject), ...(!showsJudged && { verdicts: "" }) });
  const aside = verdicts
    ? link(showsJudged ? "Show doubtful pairs" : "Show verdicts", other)
    : element("small", {}, "Only a model takes verdicts");
  const exporting = link("Export one row for each entity", addressOf("results", members.results));
  const search = element("form", { class: "field", role: "search", onsubmit }, sought, element("button", {}, "Find"));
  return element(
    "div",
    { class: "stack" },
    element("div", { class: "toolbar" }, chooser, exporting, undoTools(signal)),
    element(
      "div",
      { class: "halves clusters-page" },
      card(showsJudged ? "Verdicts" : "Doubtful pairs", aside, pairs),
      element("div", { class: "stack" }, card("How many", null, count), card("Largest clusters", search, clusters)),
    ),
  );
}

/** Gives the row of each of the keys. One that is gone has only its key. */
async function readRows(members, keys, watch) {
  const rows = new Map((await members.read(keys, watch)).map((row) => [row[0], row]));
  return (key) => rows.get(key) ?? [key];
}

/** @type {(verdicts: import("../catalog.js").Relation, keys: unknown[], same?: boolean) => import("../decisions.js").Slot} */
const verdictOn = (verdicts, keys, same) =>
  slotOf(verdictsIn(verdicts), keys, `Rows ${keys.join(" and ")}`, same === undefined ? null : same ? SAME : DIFFERENT);

/** Gives the slot of the verdict on any two of these members. */
async function readVerdicts(verdicts, members, watch) {
  const keys = members.map(({ key }) => constant(key));
  const sql = `SELECT a, b, same FROM ${identifier(verdicts.name)} WHERE a IN (${keys}) AND b IN (${keys})`;
  const { rows } = await run(sql, [], watch);
  const pairOf = (a, b) => JSON.stringify([a, b].map(String).sort());
  const judged = new Map(rows.map(([a, b, same]) => [pairOf(a, b), same]));
  return (a, b) => verdictOn(verdicts, [a, b], judged.get(pairOf(a, b)));
}

/** @type {(verdict: import("../decisions.js").Slot, signal: AbortSignal) => HTMLElement[]} */
function verdictButtons(verdict, signal) {
  const values = [SAME, DIFFERENT, null];
  const isDead = (value) => Boolean(pending(verdict.id)) || value === stored(verdict);
  const buttons = values.map((value) =>
    writeButton(value ?? "Take back", () => isDead(value) || decideOne(verdict, value)),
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

const judgedPairs = (verdicts, offset, watch) =>
  records(
    `SELECT a, b, same FROM ${identifier(verdicts.name)} ORDER BY a, b LIMIT ${PAIRS} OFFSET ${offset}`,
    [],
    watch,
  );

function doubtfulPairs({ table, column }, { list }, watch) {
  const [rows, key, cluster] = [table.name, table.key[0], column.name].map(identifier);
  return records(
    `WITH member AS (SELECT key, own FROM (${list}) listed WHERE stands_for)
     SELECT a.key AS a, b.key AS b, pair.p, pair.error
     FROM (SELECT a.${key} AS a, b.${key} AS b, probability() AS p, std_error() AS error
           FROM ${rows} a JOIN ${rows} b ON a.${cluster} = b.${cluster} AND a.${key} < b.${key}
           WHERE probability() BETWEEN 0.02 AND 0.98) pair
     JOIN member a ON a.own = pair.a JOIN member b ON b.own = pair.b ORDER BY abs(pair.p - 0.5), 1, 2 LIMIT ${PAIRS}`,
    [],
    watch,
  );
}

/** The members of each, the least sure first. With text to seek, only clusters in which one has it. */
async function largestClusters({ table }, { list }, sought, watch) {
  const isSought = sought ? "strpos(lower(m.text), lower($1)) > 0" : "true";
  const rows = await records(
    `SELECT * FROM (
       SELECT *, dense_rank() OVER (ORDER BY size DESC, entity_id) AS place
       FROM (SELECT m.key, r.entity_id, r.confidence, count(*) OVER same AS size, bool_or(${isSought}) OVER same AS is_sought
             FROM resolve(${literal(table.name)}) r (own, entity_id, confidence) JOIN (${list}) m ON m.own = r.own
             WINDOW same AS (PARTITION BY r.entity_id)) sized
       WHERE is_sought AND size > ${sought ? 0 : 1}) ranked
     WHERE place <= ${CLUSTERS} ORDER BY place, confidence, key`,
    sought ? [sought] : [],
    watch,
  );
  return [...Map.groupBy(rows, (row) => row.entity_id).values()];
}

function clusterView(members, cluster, rowOf, verdictOf, signal) {
  const [{ headings, noun, verdicts }, keys] = [members, cluster.map(({ key }) => key)];
  const boxes = keys.map((key) => element("input", { type: "checkbox", "aria-label": `Row ${key}`, onchange: update }));
  const keysWhere = (isTicked) => keys.filter((_, index) => boxes[index].checked === isTicked);
  const split = writeButton("Split off the ticked rows", splitOff, { hidden: true });
  function update() {
    split.hidden = keysWhere(true).length === 0 || keysWhere(false).length === 0;
  }

  /** Each ticked row differs from each of the others. Verdicts on fewer pairs would let the rest join them again. */
  function splitOff() {
    const [leaving, staying] = [keysWhere(true), keysWhere(false)];
    const choices = leaving.flatMap((a) => staying.map((b) => [verdictOf(a, b), DIFFERENT]));
    decide(`Split ${leaving.join(", ")} from ${counted(staying.length, `other ${noun}`)}`, choices);
  }

  const controls = verdicts && keys.length > 1 && boxes;
  const caption = element(
    "small",
    {},
    `${counted(keys.length, noun)}, the least sure at ${percent(cluster[0].confidence, 1)}`,
  );
  const table = element("div", {}, rowsView(headings, keys.slice(0, ROWS_OF_A_CLUSTER).map(rowOf), controls));
  function showAll() {
    all.remove();
    taskIn(table, signal).read("Reading", async (watch) =>
      rowsView(headings, keys.map(await readRows(members, keys, watch)), controls),
    );
  }
  const all = keys.length > ROWS_OF_A_CLUSTER && button("Show all", showAll, { class: "quiet" });
  return element("div", { class: "cluster" }, table, element("div", { class: "toolbar" }, caption, all, split));
}
