// Recipes that discover relations.

import { columnArguments, unusedName } from "../catalog.js";
import { element, field, select } from "../dom.js";
import { readable } from "../examples.js";
import { createModel, keyChoice } from "./common.js";

const NEXT = ["Train it, and then see its", "relations"];

function relationChoices() {
  const count = element("input", { type: "number", value: 10, min: 2, max: 256, required: true });
  const encoder = select(["pretrained, for English", "pcnn, from scratch"]);
  return {
    controls: [field("Relations", count), field("Encoder", encoder)],
    options: () => ({ relations: count.value, encoder: encoder.selectedIndex === 1 && "pcnn" }),
  };
}

export function relationsOfPairs(table, keys) {
  const [key, { controls, options }] = [keyChoice(table, keys), relationChoices()];
  const on = { table: table.name, column: unusedName(table.columns, "relation") };
  return {
    title: "Relations between head and tail",
    name: `${table.name}_links`,
    controls: [key.controls, controls],
    sql: (name) => key.sql() + createModel(name, on, "relations", options()),
    on: () => on,
    next: NEXT,
  };
}

export function relationsOfNames(catalog, table, column) {
  const { controls, options } = relationChoices();
  const on = { table: unusedName(catalog, `${table.name}_pair`), column: "relation" };
  const pairs = `CREATE TABLE ${readable(on.table)} AS SELECT * FROM entity_pairs(${columnArguments({ table, column })})`;
  return {
    title: `Relations between the names in ${column.name}`,
    name: `${table.name}_links`,
    controls,
    sql: (name) => `${pairs};\n${createModel(name, on, "relations", options())}`,
    on: () => on,
    next: NEXT,
  };
}
