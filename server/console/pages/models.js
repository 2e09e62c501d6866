// Making a ready-made model, training it and dropping it.

import { modelsIn, ownTables, partOf, readCatalog, unusedName } from "../catalog.js";
import { addressOf, card, element, field, fill, link, select } from "../dom.js";
import { readable } from "../examples.js";
import { readLessons } from "../lessons.js";
import { nothingYet } from "../parts/messages.js";
import { createStep } from "../parts/step.js";
import { taskIn } from "../parts/task.js";
import { recipesFor } from "../recipes/all.js";
import { onWriteEnd } from "../writes.js";

const METHODS = ["likelihood", "samplerank"];

/** @param {import("../main.js").Context} context */
export function modelsPage({ catalog, address, signal }) {
  if (ownTables(catalog).length === 0)
    return nothingYet("No tables yet", "A model is made on a table.", "#load", "Load a file");
  /** What the forms start from. */
  const chosen = { table: address.get("table"), model: undefined };
  const creating = createStep("Create", signal, ({ next }) => Object.assign(chosen, next));
  const [training, dropping] = [createStep("Train", signal), createStep("Drop", signal)];
  const [recipesStatus, lessonsStatus] = [element("div"), element("div")];
  const [recipesTask, lessonsTask] = [taskIn(recipesStatus, signal), taskIn(lessonsStatus, signal)];

  function showRecipes() {
    const tables = ownTables(catalog);
    const table = tables.find(({ name }) => name === chosen.table) ?? tables[0];
    const choice = select(
      tables.map(({ name }) => name),
      { onchange },
    );
    function onchange() {
      chosen.table = choice.value;
      showRecipes();
    }
    choice.value = table.name;
    recipesTask.read("Reading the table", async (watch) => {
      const recipes = await recipesFor(catalog, table, watch);
      return () => fill(recipesStatus) && offerRecipes(creating, field("Table", choice), recipes, catalog);
    });
  }

  function showAll() {
    showRecipes();
    offerDrop(dropping, catalog);
    lessonsTask.read("Looking for labels", async (watch) => {
      const lessons = await readLessons(catalog, watch);
      return () => fill(lessonsStatus) && offerLessons(training, lessons, chosen.model, modelsIn(catalog));
    });
  }

  /** A write that has changed nothing leaves the forms as they are. */
  function onCatalog(latest) {
    if (JSON.stringify(latest) === JSON.stringify(catalog)) return;
    catalog = latest;
    showAll();
  }

  showAll();
  onWriteEnd(() => readCatalog(signal).then(onCatalog, () => {}), signal);
  return element(
    "div",
    { class: "halves" },
    card("Make a model", element("small", {}, "Adds an uncertain column"), creating.nodes, recipesStatus),
    element(
      "div",
      { class: "stack" },
      card("Train", element("small", {}, "Changes weights, never data"), training.nodes, lessonsStatus),
      card("Drop a model", null, dropping.nodes),
    ),
  );
}

function offerRecipes(step, tableField, recipes, catalog) {
  if (recipes.length === 0) return step.offer(tableField, () => "No further ready-made model fits this table.");
  const [choices, name] = [element("div", { class: "toolbar choices-of-model" }), element("input", { required: true })];
  const kind = select(
    recipes.map(({ title }) => title),
    { oninput: showChoices },
  );
  function showChoices() {
    fill(choices, recipes[kind.selectedIndex].controls);
    name.value = unusedName([...modelsIn(catalog), ...catalog], recipes[kind.selectedIndex].name);
  }
  showChoices();
  step.offer([tableField, field("Find", kind), choices, field("Name", name)], () => {
    const [model, recipe] = [name.value.trim(), recipes[kind.selectedIndex]];
    const sql = recipe.sql(model);
    if (!sql) return recipe.wanting;
    const on = recipe.on(model);
    const [advice, page] = recipe.next ?? ["See its", "results"];
    const outcome = [`Created ${model}. ${advice} `, link(page, addressOf(page, on)), "."];
    return { sql, label: `Creating ${model}`, outcome, next: { model, table: on.table } };
  });
}

function offerLessons(step, lessons, newest, models) {
  if (lessons.length === 0) return step.offer([], () => "Nothing has a model and something to learn from.");
  const [lesson, method] = [select(lessons.map(({ title }) => title)), select(METHODS)];
  lesson.selectedIndex = Math.max(
    0,
    lessons.findIndex(({ model }) => model === newest),
  );
  const epochs = element("input", { type: "number", min: 1, placeholder: "auto" });
  const [methodField, epochsField] = [field("Method", method), field("Epochs", epochs)];
  step.offer([field("Learn", lesson), methodField, epochsField], () => {
    const { title, model, sql, hasMethod } = lessons[lesson.selectedIndex];
    const { table, column, kind } = models.find(({ name }) => name === model) ?? {};
    [methodField.hidden, epochsField.hidden] = [!hasMethod, kind !== "relations"];
    const option = hasMethod
      ? method.selectedIndex > 0 && `method = '${method.value}'`
      : kind === "relations" && epochs.value && `epochs = ${epochs.valueAsNumber}`;
    return {
      sql: option ? `${sql} WITH (${option})` : sql,
      label: `Training ${title}`,
      outcome: ["Trained. See its ", link("results", addressOf("results", { table, column })), "."],
    };
  });
}

/** The names of relations go too, since a new model would number its relations otherwise. */
function offerDrop(step, catalog) {
  const models = modelsIn(catalog);
  if (models.length === 0) return step.offer([], () => "There is no model.");
  const choice = select(models.map(({ name }) => name));
  step.offer(field("Model", choice), () => {
    const { name, kind } = models[choice.selectedIndex];
    const names = kind === "relations" && partOf(catalog, name, "names");
    const lost = kind === "tokens" ? `The table ${name}, and every label in it,` : `What ${name} has learned`;
    return {
      sql: `DROP MODEL ${readable(name)}${names ? `;\nDROP TABLE ${readable(names.name)}` : ""}`,
      label: `Dropping ${name}`,
      outcome: `Dropped ${name}.`,
      warning: `${lost} will be lost${names ? ", with the names of its relations" : ""}. That cannot be undone.`,
    };
  });
}
