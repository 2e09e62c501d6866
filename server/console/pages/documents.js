// A document, with its labels shaded by doubt.

import { records, run } from "../api.js";
import { columnArguments, hasColumn, holdsTokens, identifier, subjectsOf } from "../catalog.js";
import { evidenceOn } from "../decisions.js";
import { addressOf, card, element, field, fill, isFocusFree } from "../dom.js";
import { gap, percent } from "../format.js";
import { answerView } from "../parts/answer.js";
import { createInspector } from "../parts/inspector.js";
import { note, nothingYet } from "../parts/messages.js";
import { chooseSubject, hueOf, kindOf, namesOf, valueChip } from "../parts/subject.js";
import { taskIn } from "../parts/task.js";
import { onQueueChange, onWriteEnd, pending } from "../writes.js";

const TOKENS_PER_PAGE = 1500;
/** A token whose best label is less likely than this is marked as doubtful. */
const DOUBTFUL = 0.9;

/** @param {import("../main.js").Context} context */
export async function documentsPage({ catalog, address, signal }) {
  const subjects = subjectsOf(catalog).filter(({ table }) => holdsTokens(table));
  const advice = "This page shows a table of tokens: one with an integer key, doc_id, string and an uncertain column.";
  if (subjects.length === 0) return nothingYet("No documents yet", advice, "#load", "Load some text");
  const { subject, chooser } = chooseSubject("documents", subjects, address);
  const place = await locate(subject, address, signal);
  if (place.document === null)
    return nothingYet("No documents yet", "The table has no rows.", "#load", "Load some text");

  const [text, names] = [element("div"), element("div")];
  const [textTask, namesTask] = [taskIn(text, signal), taskIn(names, signal)];
  const inspector = createInspector(subject, signal, () => nodes[selected].focus());
  let [tokens, nodes, selected, previous] = [[], []];

  function select(index, shouldFocus = true) {
    if (!tokens[index]) return;
    nodes[selected]?.setAttribute("tabindex", -1);
    nodes[(selected = index)].setAttribute("tabindex", 0);
    if (shouldFocus) nodes[index].focus();
    inspector.show(tokens[index].cell);
  }

  const markUnsaved = () =>
    nodes.forEach((node, index) => node.classList.toggle("unsaved", Boolean(pending(tokens[index].cell.evidence.id))));

  function onkeydown(event) {
    const doubtful = tokens.flatMap((token, index) => (token.probability < DOUBTFUL ? [index] : []));
    const next = {
      ArrowLeft: selected - 1,
      ArrowRight: selected + 1,
      ArrowUp: doubtful.findLast((index) => index < selected),
      ArrowDown: doubtful.find((index) => index > selected),
    };
    if (!Object.hasOwn(next, event.key) || event.altKey) return;
    event.preventDefault();
    select(next[event.key]);
  }

  const refresh = () =>
    textTask.read("Sampling", async (watch) => {
      const rows = place.length > 0 ? await readTokens(subject, place, watch) : [];
      return rows.length > 0 ? () => showTokens(rows) : note(`No document has the doc_id ${place.document}.`);
    });

  function showTokens(rows) {
    tokens = rows.map((token) => ({ ...token, cell: cellOf(subject, token) }));
    nodes = tokens.map((token, index) => tokenView(subject, token, tokens[index + 1], () => select(index)));
    const sentences = Map.groupBy(tokens.keys(), (index) => tokens[index].sentence);
    const word = (index) => [nodes[index], gap(tokens[index].string, tokens[index + 1]?.string)];
    const paragraphs = Array.from(sentences.values(), (indices) => element("p", {}, indices.map(word)));
    fill(text, element("div", { class: "prose", onkeydown }, paragraphs));
    markUnsaved();
    const doubts = tokens.map((token) => token.probability);
    select(selected ?? doubts.indexOf(Math.min(...doubts)), isFocusFree());
    if (!hasColumn(subject.table, "sent_id")) return;
    namesTask.read("Sampling", async (watch) => {
      const answer = await readSpans(subject, tokens, watch);
      const view = answerView(answer, { previous });
      previous = answer;
      return card("Names in this text", element("small", {}, "A correction moves these"), view);
    });
  }

  inspector.clear("Select a token to see why it has its label.");
  onQueueChange(markUnsaved, signal);
  onWriteEnd(refresh, signal);
  refresh();
  const kinds = [...new Set(subject.column.values.map(kindOf))].filter((kind) => kind !== "O").slice(0, 8);
  const legend = element(
    "span",
    { class: "legend" },
    kinds.map((kind) => valueChip(subject, kind)),
  );
  const keys =
    "Paler means less sure, and a wavy line marks doubt. ← → move, ↑ ↓ jump between doubts, digits set a label.";
  return element(
    "div",
    { class: "stack" },
    element("div", { class: "toolbar" }, chooser, navigation(subject, place)),
    element(
      "div",
      { class: "inspecting" },
      element(
        "div",
        { class: "stack" },
        card(`Document ${place.document}`, legend, text, element("footer", {}, element("small", {}, keys))),
        names,
      ),
      inspector.node,
    ),
  );
}

/** The document that the address names, or else the first, and the part of it to show. */
async function locate({ table }, address, signal) {
  const from = `FROM ${identifier(table.name)}`;
  const document = address.get("document") ?? (await run(`SELECT min(doc_id) ${from}`, [], { signal })).rows[0][0];
  const [around] = await records(
    `SELECT max(doc_id) FILTER (WHERE doc_id < $1) AS before, min(doc_id) FILTER (WHERE doc_id > $1) AS after,
            count(*) FILTER (WHERE doc_id = $1) AS length ${from}`,
    [document],
    { signal },
  ).catch((error) => {
    // SQLSTATE class 22: what was typed is no value of `doc_id`.
    if (error.code?.startsWith("22")) return [{ before: null, after: null, length: 0 }];
    throw error;
  });
  return { document, offset: Math.max(0, Number.parseInt(address.get("offset")) || 0), ...around };
}

function navigation(subject, { document, offset, before, after, length }) {
  const to = (document, offset = 0) => addressOf("documents", { ...namesOf(subject), document, offset });
  const link = (label, href) => element("a", { class: "button", href, "aria-disabled": !href && "true" }, label);
  const earlier = offset > 0 ? to(document, Math.max(0, offset - TOKENS_PER_PAGE)) : before !== null && to(before);
  const later =
    offset + TOKENS_PER_PAGE < length ? to(document, offset + TOKENS_PER_PAGE) : after !== null && to(after);
  const onchange = (event) => event.target.value && (location.hash = to(event.target.value));
  return [
    field("Document", element("input", { value: document, size: 6, onchange })),
    link("‹ Previous", earlier),
    link("Next ›", later),
  ];
}

function readTokens({ table, column }, { document, offset }, watch) {
  const key = identifier(table.key[0]);
  return records(
    `SELECT t.${key} AS key, ${hasColumn(table, "sent_id") ? "t.sent_id" : 0} AS sentence, t.string,
            m.best, m.probability, m.observed
     FROM ${identifier(table.name)} t JOIN marginals(${columnArguments({ table, column })}) m ON m.${key} = t.${key}
     WHERE t.doc_id = $1 ORDER BY 1 LIMIT ${TOKENS_PER_PAGE} OFFSET ${offset}`,
    [document],
    watch,
  );
}

/** @returns {import("../parts/inspector.js").Cell} */
const cellOf = (subject, { key, string, best, observed }) => ({
  key: [key],
  best,
  evidence: evidenceOn(subject, [key], string, observed),
});

const readSpans = (subject, tokens, watch) =>
  run(
    `SELECT text, kind, probability, std_error FROM spans(${columnArguments(subject)})
     WHERE first_tok BETWEEN $1 AND $2 AND probability > 0.1 ORDER BY text, probability DESC`,
    [tokens[0].key, tokens.at(-1).key],
    watch,
  );

function tokenView(subject, { string, sentence, best, probability, observed }, next, onclick) {
  const hue = hueOf(subject, best);
  const marks = [hue && "labelled", probability < DOUBTFUL && "doubtful", observed !== null && "evidence"];
  const goesOn =
    next?.sentence === sentence && kindOf(next.best) === kindOf(best) && !String(next.best).startsWith("B-");
  return element(
    "span",
    {
      class: ["token", ...marks].filter(Boolean).join(" "),
      style: { "--hue": hue ?? 0, "--sureness": probability },
      role: "button",
      tabindex: -1,
      title: observed === null ? `${best}, ${percent(probability)}` : `${best}, evidence`,
      "data-label": hue && !goesOn ? kindOf(best) : null,
      onclick,
    },
    string,
  );
}
