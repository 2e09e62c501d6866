// A document, with its labels shaded by doubt.

import { records, run } from "../api.js";
import { columnArguments, hasColumn, holdsNames, holdsTokens, identifier, subjectsOf } from "../catalog.js";
import { decide, intended, labelOf, slotOf } from "../decisions.js";
import { addressOf, button, card, element, fill, link, offsetIn, writeButton } from "../dom.js";
import { counted } from "../format.js";
import { answerView } from "../parts/answer.js";
import { documentAddress, documentTitle, foundCard, searchForm } from "../parts/finder.js";
import { createInspector } from "../parts/inspector.js";
import { note, nothingYet } from "../parts/messages.js";
import { locate, navigation } from "../parts/paging.js";
import { createProse } from "../parts/prose.js";
import { chooseSubject, namesOf, valueChip } from "../parts/subject.js";
import { taskIn } from "../parts/task.js";
import { undoTools } from "../parts/undo.js";
import { evidenceOf } from "../stores.js";
import { acceptRest, kindOf, kindsOf, labelName, labelToken, OUTSIDE } from "../tags.js";
import { onQueueChange, onWriteEnd } from "../writes.js";

const KEYS =
  "Paler means less sure, and a wavy line marks doubt. ← → move, with Shift they select, ↑ ↓ jump between doubts, " +
  "N selects a whole name, digits set a label.";

/** @param {import("../main.js").Context} context */
export async function documentsPage({ catalog, address, signal }) {
  const subjects = subjectsOf(catalog).filter(({ table }) => holdsTokens(table));
  const advice = "This page shows text once it is loaded and has a model of names.";
  if (subjects.length === 0) return nothingYet("No documents yet", advice, "#load", "Load some text");
  const { subject, chooser } = chooseSubject("documents", subjects, address);
  const page = (tools, content) =>
    element(
      "div",
      { class: "stack" },
      element("div", { class: "toolbar" }, chooser, searchForm(subject, address.get("find") ?? ""), tools),
      content,
    );
  if (address.has("find")) return page(null, foundCard(subject, address.get("find"), offsetIn(address), signal));

  const place = await locate(subject, address, signal);
  if (place.document === null)
    return nothingYet("No documents yet", "The table has no rows.", "#load", "Load some text");
  const all = link("All documents", documentAddress(subject, { find: "" }));
  if (place.pages.length === 0) return page(all, note(`No document has the doc_id ${place.document}.`));
  const audit = address.get("audit");
  const back = audit !== null && link("Back to the audit", addressOf("review", { ...namesOf(subject), mode: "audit" }));
  const { node, onUndo } = labelling(subject, place, address.get("token"), signal);
  return page([back || all, navigation(subject, place, { audit }), undoTools(signal, onUndo)], node);
}

function labelling(subject, { document, pages, page }, firstKey, signal) {
  const { column } = subject;
  const [status, names] = [element("div"), element("div")];
  const [textTask, namesTask] = [taskIn(status, signal), taskIn(names, signal)];
  const inspector = createInspector(subject, signal);
  const prose = createProse(subject, signal, inspect);
  const accept = writeButton("", acceptAll, { title: "Make each label that is shown evidence" });
  let [tokens, previous] = [[]];
  const evidenceIn = (sentence) => sentence.map(({ evidence }) => intended(evidence));
  const choicesOf = (sentence, labels) => Array.from(labels, ([place, label]) => [sentence[place].evidence, label]);

  function inspect(sentence, [first, last]) {
    const title = sentence
      .slice(first, last + 1)
      .map(({ string }) => string)
      .join(" ");
    function choose(value) {
      const label = first === last ? value : value && kindOf(value);
      const labels =
        first === last
          ? labelToken(column, evidenceIn(sentence), first, label)
          : labelName(column, evidenceIn(sentence), [first, last], label);
      decide(labelOf(title, label), choicesOf(sentence, labels));
      prose.refocus();
    }
    const tools = [
      button("Whole name", prose.selectName, { class: "quiet" }),
      button("Add next word", prose.lengthen, { class: "quiet" }),
    ];
    inspector.show({ title, cells: sentence.slice(first, last + 1), choose, tools });
  }

  function acceptAll() {
    const sentences = [...Map.groupBy(tokens, ({ sentence }) => sentence).values()];
    const likeliest = (sentence) => sentence.map(({ best }) => String(best));
    const choices = sentences.flatMap((it) => choicesOf(it, acceptRest(column, evidenceIn(it), likeliest(it))));
    if (choices.length > 0) decide(`Document ${document}: accept ${counted(choices.length, "label")}`, choices);
  }

  function showRest() {
    const rest = evidenceIn(tokens).filter((label) => label === null).length;
    accept.textContent = rest > 0 ? `Accept the other ${counted(rest, "label")}` : "All labelled";
    accept.ariaDisabled = String(rest === 0);
    accept.hidden = tokens.length === 0;
  }

  const refresh = () =>
    textTask.read("Sampling", async (watch) => {
      const latest = await readTokens(subject, document, pages[page], watch);
      return () => {
        fill(status);
        prose.show((tokens = latest), firstKey);
        showRest();
        if (holdsNames(subject)) showNames();
      };
    });

  const showNames = () =>
    namesTask.read("Sampling", async (watch) => {
      const answer = await readSpans(subject, pages[page], watch);
      const view = answerView(answer, { previous });
      previous = answer;
      return card("Names in this text", element("small", {}, "A correction moves these"), view);
    });

  inspector.clear("Select a token to see why it has its label.");
  onQueueChange(showRest, signal);
  onWriteEnd(refresh, signal);
  showRest();
  refresh();
  const kinds = kindsOf(column)
    .filter((kind) => kind !== OUTSIDE)
    .slice(0, 8);
  const legend = element(
    "span",
    { class: "legend" },
    kinds.map((kind) => valueChip(subject, kind)),
  );
  const footer = element("footer", {}, accept, element("small", {}, KEYS));
  const text = card(documentTitle(document, pages[0].file), legend, prose.node, status, footer);
  return {
    node: element("div", { class: "inspecting" }, element("div", { class: "stack" }, text, names), inspector.node),
    onUndo: ({ changes }) => prose.selectSlot(changes[0].id),
  };
}

/** @returns {Promise<import("../parts/prose.js").Token[]>} */
async function readTokens(subject, document, { first, last }, watch) {
  const { table } = subject;
  const key = identifier(table.key[0]);
  const offsets = hasColumn(table, "start") && hasColumn(table, "stop") ? "t.start, t.stop," : "";
  const rows = await records(
    `SELECT t.${key} AS key, ${hasColumn(table, "sent_id") ? "t.sent_id" : 0} AS sentence, t.string, ${offsets}
            m.best, m.probability, m.observed
     FROM ${identifier(table.name)} t JOIN marginals(${columnArguments(subject)}) m ON m.${key} = t.${key}
     WHERE t.doc_id = $1 AND m.${key} BETWEEN $2 AND $3 ORDER BY 2, 1`,
    [document, first, last],
    watch,
  );
  const store = evidenceOf(subject);
  return rows.map((row) => ({ ...row, key: [row.key], evidence: slotOf(store, [row.key], row.string, row.observed) }));
}

const readSpans = (subject, { first, last }, watch) =>
  run(
    `SELECT text, kind, probability, std_error FROM spans(${columnArguments(subject)})
     WHERE first_tok BETWEEN $1 AND $2 AND probability > 0.1 ORDER BY text, probability DESC`,
    [first, last],
    watch,
  );
