// Loading files: first a dry run, which says what the load will do, and then the load.

import { run, upload, uploadPath } from "../api.js";
import { identifier, ownTables, readCatalog, relationNamed } from "../catalog.js";
import { addressOf, card, element, field, fill, link, options, select, writeButton } from "../dom.js";
import { counted } from "../format.js";
import { isUnanswered, note, refusal, remarks } from "../parts/messages.js";
import { deadDuring, taskIn } from "../parts/task.js";

const BY_EXTENSION = "by extension";
const FORMATS = [BY_EXTENSION, "csv", "tsv", "xlsx", "jsonl", "json", "parquet", "arrow", "conll", "text"];
const LOAD = "load";
const AT_FIRST = "A preview reads the files, says what it makes of them, and stores nothing.";
/** Each option of an upload that is typed, with its label and its placeholder. */
const TYPED = [
  ["encoding", "Encoding", "utf-8"],
  ["null", "NULL marker", ""],
  ["header", "Header", "a line, or false"],
  ["sheet", "Sheet", "of a workbook"],
  ["decimal", "Decimal mark", "comma or point"],
  ["text", "Keep as text", "columns"],
  ["labels", "Numbered tags", "O,B-PER,I-PER"],
  ["key", "Key", "columns"],
];

/** @param {import("../main.js").Context} context */
export function loadPage({ catalog, signal }) {
  const [outcome, tableNames] = [element("div"), element("datalist", { id: "tables" })];
  const task = taskIn(outcome, signal);
  const files = element("input", { type: "file", multiple: true, required: true, onchange: showFiles });
  const chosen = element("strong");
  const table = element("input", {
    list: "tables",
    required: true,
    placeholder: "new or existing",
    autocomplete: "off",
  });
  const format = select(FORMATS);
  const typed = TYPED.map(([name, , placeholder]) => element("input", { name, placeholder, autocomplete: "off" }));
  const replace = element("input", { type: "checkbox" });
  /** Counts the changes to the form, so that no preview is shown of choices that it no longer has. */
  let edits = 0;

  function showFiles() {
    const names = Array.from(files.files, ({ name }) => name);
    fill(chosen, names.length > 1 ? counted(names.length, "file") : (names[0] ?? "Drop files here, or choose them"));
    if (names.length === 1)
      table.value ||= names[0]
        .replace(/\..*/, "")
        .toLowerCase()
        .replace(/[^\p{L}\p{N}]+/gu, "_");
  }

  function forgetFiles() {
    files.value = "";
    showFiles();
  }

  const showTables = (catalog) => fill(tableNames, options(ownTables(catalog).map(({ name }) => name)));

  /** A refusal's advice is about the options, so it brings them into view. */
  async function send({ name, sent, choices }, watch) {
    const changed = await firstChanged(sent);
    if (changed) {
      forgetFiles();
      throw refusal(`${changed.name} has changed or moved since you chose it. Choose it again.`);
    }
    return upload(name, sent, choices, watch).catch((error) => {
      if (!error.code) throw error;
      settings.open = true;
      throw Object.assign(error, {
        hint: error.hint?.replace("Add ?format= with", "Choose the Format:").replace(/--(?=[a-z])/g, ""),
      });
    });
  }

  function preview(event) {
    event.preventDefault();
    const choices = {
      ...Object.fromEntries(typed.map((input) => [input.name, input.value.trim()])),
      format: format.value === BY_EXTENSION ? "" : format.value,
      replace: replace.checked,
    };
    const [load, editsBefore] = [{ name: table.value.trim(), sent: [...files.files], choices }, edits];
    async function work(watch) {
      const { rows, created, notices } = await send({ ...load, choices: { ...choices, dry_run: true } }, watch);
      const repeated = !choices.replace && (await firstRepeated(load.name, load.sent, watch));
      if (edits !== editsBefore) return note("The choices have changed. Preview again.");
      const effect = created
        ? "The table is new."
        : choices.replace
          ? "They replace all the rows that it has."
          : "They are added to the rows that it has.";
      const warning = `${repeated?.name} was loaded into ${load.name} before, and its rows would be there twice. To replace the table's rows, tick Replace.`;
      const confirm = writeButton(repeated ? "Add them anyway" : "Load", () => store(load), { class: "primary" });
      return [
        note(`Would load ${counted(rows, "row")} into ${load.name}. ${effect}`),
        repeated && element("p", { class: "failure", role: "alert" }, warning),
        remarks(notices),
        element("pre", { class: "definition" }, `POST /${uploadPath(load.name, choices)}`),
        element("div", { class: "actions toolbar" }, confirm),
      ];
    }
    task.write({ id: LOAD, label: `Trying the load into ${load.name}`, work });
  }

  function store(load) {
    const { name, sent } = load;
    async function work(watch) {
      const remember = () => sent.forEach((file) => localStorage.setItem(loadKey(name, file), ""));
      const { rows, evidence, notices } = await send(load, watch).catch((error) => {
        if (isUnanswered(error)) remember();
        throw error;
      });
      remember();
      if (files.files[0] === sent[0]) forgetFiles();
      const latest = await readCatalog(signal).catch(() => catalog);
      showTables(latest);
      const next = link("Make a model of it", addressOf("models", { table: tableNamed(latest, name)?.name }));
      const became = evidence > 0 && `${counted(evidence, "cell")} became evidence. `;
      return [note(`Loaded ${counted(rows, "row")} into ${name}. `, became, next), remarks(notices)];
    }
    task.write({ id: LOAD, label: `Loading into ${name}`, work });
  }

  function oninput() {
    edits++;
    if (outcome.querySelector("button.primary")) fill(outcome, note(AT_FIRST));
  }

  showFiles();
  showTables(catalog);
  fill(outcome, note(AT_FIRST));
  const kinds = element("small", {}, "CSV, TSV, Excel, JSON, Parquet, Arrow, CoNLL or plain text, gzipped or not");
  const settings = element(
    "details",
    {},
    element("summary", {}, "Options"),
    element(
      "div",
      { class: "options" },
      typed.map((input, index) => field(TYPED[index][1], input)),
    ),
  );
  const form = element(
    "form",
    { class: "step", onsubmit: preview, oninput },
    element("label", { class: "drop" }, files, chosen, kinds),
    element("div", { class: "toolbar" }, field("Table", table), field("Format", format), field("Replace", replace)),
    settings,
    element(
      "div",
      { class: "toolbar" },
      deadDuring(LOAD, writeButton("Preview", undefined, { class: "primary" }), signal),
    ),
    tableNames,
  );
  return element(
    "div",
    { class: "halves" },
    card("Load files", element("small", {}, "All or nothing"), form),
    card("What it does", null, outcome),
  );
}

/** As the server reads a name in a path. */
const tableNamed = (catalog, name) => relationNamed(catalog, name) ?? relationNamed(catalog, name.toLowerCase());

/**
 * Chromium will not read a file that has changed since it was chosen, and reports that as a fault of the network. Firefox
 * reads it, but announces its old length, so that the upload is cut short or never ends.
 * @param {File[]} files
 */
async function firstChanged(files) {
  for (const file of files) {
    let length = 0;
    const counter = new WritableStream({ write: (chunk) => void (length += chunk.length) });
    await file
      .stream()
      .pipeTo(counter)
      .catch(() => (length = NaN));
    if (length !== file.size) return file;
  }
}

const loadKey = (table, file) => JSON.stringify(["loaded", table.toLowerCase(), file.name]);

/** A file of a name that this browser has loaded into the table, unless that is now empty. */
async function firstRepeated(name, files, watch) {
  const file = files.find((file) => localStorage.getItem(loadKey(name, file)) !== null);
  const table = file && tableNamed(await readCatalog(watch.signal), name);
  return table && (await run(`SELECT 1 FROM ${identifier(table.name)} LIMIT 1`, [], watch)).rows.length > 0 && file;
}
