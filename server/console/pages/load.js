// Loading files, and training on them.

import { run, upload } from "../api.js";
import { identifier, readCatalog } from "../catalog.js";
import { card, element, field, fill, options, select, writeButton } from "../dom.js";
import { counted } from "../format.js";
import { note, refusal } from "../parts/messages.js";
import { deadDuring, taskIn } from "../parts/task.js";
import { trainingCard } from "../parts/training.js";

const BY_EXTENSION = "by extension";
const FORMATS = [BY_EXTENSION, "csv", "tsv", "jsonl", "json", "parquet", "conll", "text"];
const LOAD = "load";
/** Each option of an upload that is typed, with its label and its placeholder. */
const TYPED = [
  ["encoding", "Encoding", "utf-8"],
  ["null", "NULL marker", ""],
  ["header", "Header", "a line, or false"],
  ["decimal", "Decimal mark", "comma or point"],
  ["text", "Keep as text", "columns"],
  ["labels", "Numbered tags", "O,B-PER,I-PER"],
  ["key", "Key", "columns"],
];

/** @param {import("../main.js").Context} context */
export function loadPage({ catalog, signal }) {
  const [training, outcome, tableNames] = [element("div"), element("div"), element("datalist", { id: "tables" })];
  const task = taskIn(outcome, signal);
  const files = element("input", { type: "file", multiple: true, required: true, onchange: showFiles });
  const chosen = element("strong");
  const effect = element("small");
  let relations = catalog;
  const table = element("input", {
    list: "tables",
    required: true,
    placeholder: "new or existing",
    autocomplete: "off",
    oninput: showEffect,
  });
  const format = select(FORMATS);
  const typed = TYPED.map(([name, , placeholder]) => element("input", { name, placeholder, autocomplete: "off" }));
  const [replace, dryRun] = [element("input", { type: "checkbox" }), element("input", { type: "checkbox" })];

  function showFiles() {
    const names = Array.from(files.files, ({ name }) => name);
    fill(chosen, names.length > 1 ? counted(names.length, "file") : (names[0] ?? "Drop files here, or choose them"));
  }

  function forgetFiles() {
    files.value = "";
    showFiles();
  }

  function showEffect() {
    const existing = tableNamed(relations, table.value.trim());
    fill(effect, existing && `The rows will be added to those that ${existing.name} has.`);
  }

  function showCatalog(latest) {
    relations = latest;
    fill(tableNames, options(relations.filter(({ kind }) => kind === "table").map(({ name }) => name)));
    fill(training, trainingCard(relations, signal));
    showEffect();
  }

  function onsubmit(event) {
    event.preventDefault();
    const [name, sent] = [table.value.trim(), [...files.files]];
    const choices = {
      ...Object.fromEntries(typed.map((input) => [input.name, input.value.trim()])),
      format: format.value === BY_EXTENSION ? "" : format.value,
      replace: replace.checked,
      dry_run: dryRun.checked,
    };
    let wasWarned = false;
    async function work(watch) {
      const changed = await firstChanged(sent);
      if (changed) {
        forgetFiles();
        throw refusal(`${changed.name} has changed or moved since you chose it. Choose it again.`);
      }
      const repeated = !wasWarned && !choices.replace && !choices.dry_run && (await firstRepeated(name, sent, watch));
      if (repeated) {
        wasWarned = true;
        const message = `${repeated.name} was loaded into ${name} before, and its rows would be there twice.`;
        const hint = "To replace the table's rows, tick Replace under Options.";
        throw Object.assign(refusal(message, "Add them anyway"), { hint });
      }
      const { rows, evidence, notices } = await upload(name, sent, choices, watch);
      const decisions = [...new Set(notices)].map((notice) => element("p", {}, element("small", {}, notice)));
      if (choices.dry_run) return element("div", {}, note(`Would load ${counted(rows, "row")} into ${name}.`), decisions);
      sent.forEach((file) => localStorage.setItem(loadKey(name, file), ""));
      if (files.files[0] === sent[0]) forgetFiles();
      readCatalog(signal).then(showCatalog, () => {});
      const loaded = note(
        `Loaded ${counted(rows, "row")} into ${name}.`,
        evidence > 0 && ` ${counted(evidence, "cell")} became evidence.`,
      );
      return element("div", {}, loaded, decisions);
    }
    task.write({ id: LOAD, label: `Loading into ${name}`, work });
  }

  showFiles();
  showCatalog(catalog);
  const kinds = element("small", {}, "CSV, TSV, JSON Lines, Parquet, CoNLL or plain text, gzipped or not");
  const form = element(
    "form",
    { onsubmit },
    element("label", { class: "drop" }, files, chosen, kinds),
    element(
      "div",
      { class: "toolbar" },
      field("Table", table),
      field("Format", format),
      deadDuring(LOAD, writeButton("Load", undefined, { class: "primary" }), signal),
    ),
    element(
      "details",
      {},
      element("summary", {}, "Options"),
      element(
        "div",
        { class: "toolbar" },
        typed.map((input, index) => field(TYPED[index][1], input)),
        field("Replace", replace),
        field("Dry run", dryRun),
      ),
    ),
    effect,
    tableNames,
  );
  return element(
    "div",
    { class: "load-page" },
    card("Load files", element("small", {}, "All or nothing"), form, outcome),
    training,
  );
}

/** As the server reads a name in a path. @type {(catalog: import("../catalog.js").Relation[], name: string) => import("../catalog.js").Relation | undefined} */
const tableNamed = (catalog, name) =>
  catalog.find((table) => table.name === name) ?? catalog.find((table) => table.name === name.toLowerCase());

/** A browser will not read a file that has changed since it was chosen, and reports that as a fault of the network. @param {File[]} files */
async function firstChanged(files) {
  const starts = await Promise.allSettled(files.map((file) => file.slice(0, 1).arrayBuffer()));
  return files.find((_, index) => starts[index].status === "rejected");
}

const loadKey = (table, file) => JSON.stringify(["loaded", table.toLowerCase(), file.name]);

/** A file of a name that this browser has loaded into the table, unless that is now empty. */
async function firstRepeated(name, files, watch) {
  const file = files.find((file) => localStorage.getItem(loadKey(name, file)) !== null);
  const table = file && tableNamed(await readCatalog(watch.signal), name);
  return table && (await run(`SELECT 1 FROM ${identifier(table.name)} LIMIT 1`, [], watch)).rows.length > 0 && file;
}
