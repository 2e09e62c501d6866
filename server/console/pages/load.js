// Loading files, and training on them.

import { upload } from "../api.js";
import { readCatalog } from "../catalog.js";
import { card, element, field, fill, options, select } from "../dom.js";
import { counted } from "../format.js";
import { note } from "../parts/messages.js";
import { taskIn } from "../parts/task.js";
import { trainingCard } from "../parts/training.js";

const BY_EXTENSION = "by extension";
const FORMATS = [BY_EXTENSION, "csv", "tsv", "jsonl", "parquet", "conll", "text"];

/** @param {import("../main.js").Context} context */
export function loadPage({ catalog, signal }) {
  const [training, outcome, tableNames] = [element("div"), element("div"), element("datalist", { id: "tables" })];
  const task = taskIn(outcome, signal);
  const files = element("input", { type: "file", multiple: true, required: true, onchange: showFiles });
  const chosen = element("strong", {}, "Drop files here, or choose them");
  const table = element("input", {
    list: "tables",
    required: true,
    placeholder: "new or existing",
    autocomplete: "off",
  });
  const format = select(FORMATS);

  function showFiles() {
    fill(chosen, files.files.length === 1 ? files.files[0].name : counted(files.files.length, "file"));
  }

  function showCatalog(relations) {
    fill(tableNames, options(relations.filter(({ kind }) => kind === "table").map(({ name }) => name)));
    fill(training, trainingCard(relations, signal));
  }

  function onsubmit(event) {
    event.preventDefault();
    const name = table.value.trim();
    task("Loading", async (watch) => {
      const { rows, evidence } = await upload(
        name,
        [...files.files],
        format.value === BY_EXTENSION ? "" : format.value,
        watch,
      );
      showCatalog(await readCatalog(signal));
      return note(
        `Loaded ${counted(rows, "row")} into ${name}.`,
        evidence > 0 && ` ${counted(evidence, "cell")} became evidence.`,
      );
    });
  }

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
      element("button", { class: "primary" }, "Load"),
    ),
    tableNames,
  );
  return element(
    "div",
    { class: "load-page" },
    card("Load files", element("small", {}, "All or nothing"), form, outcome),
    training,
  );
}
