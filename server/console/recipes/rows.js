// Recipes for the rows of any table.

import { certainColumns, hasColumn, unusedName } from "../catalog.js";
import { element, field, select } from "../dom.js";
import { readable } from "../examples.js";
import { columnFor, createModel, keyChoice, TRAIN_IT } from "./common.js";

export function duplicates(table, keys) {
  const [key, names] = [keyChoice(table, keys), certainColumns(table).filter((name) => !table.key.includes(name))];
  const boxes = names.map((value) => element("input", { type: "checkbox", value }));
  const source = select(["none", ...names]);
  const on = { table: table.name, column: unusedName(table.columns, "entity") };
  const box = (input) => element("label", { class: "field" }, input, input.value);
  return {
    title: "Duplicates: which rows are one thing",
    name: `${table.name}_duplicates`,
    controls: [
      key.controls,
      element("fieldset", { class: "toolbar" }, element("legend", {}, "Columns to compare"), boxes.map(box)),
      field("Never merge rows with the same", source),
    ],
    sql(name) {
      const compare = boxes.flatMap(({ checked, value }) => (checked ? [readable(value)] : [])).join(", ");
      const options = { compare, unique_within: source.selectedIndex > 0 && readable(source.value) };
      return compare !== "" && key.sql() + createModel(name, on, "duplicates", options);
    },
    wanting: "Tick the columns that say which thing a row is.",
    on: () => on,
    next: TRAIN_IT,
  };
}

/** None, unless the source has the table's key, a value and a fraction. */
export function scores(table, keys, source) {
  const shared = (table.key.length > 0 ? table.key : keys).filter((name) => hasColumn(source, name));
  const others = source.columns.filter(({ name, values }) => !values && !shared.includes(name));
  const byKind = Object.groupBy(others, ({ type }) => (/^(real|double|numeric)/.test(type) ? "fractions" : "values"));
  if (shared.length < Math.max(1, table.key.length) || !byKind.fractions || !byKind.values) return [];
  const [value, probability] = [byKind.values, byKind.fractions].map((list) => select(list.map(({ name }) => name)));
  const on = () => ({ table: table.name, column: columnFor(table, value.value) });
  const options = () => ({
    source: source.name,
    key: table.key.length === 0 && shared[0],
    value: value.value,
    probability: probability.value,
  });
  return {
    title: `Your classifier's scores in ${source.name}`,
    name: `${table.name}_classifier`,
    controls: [field("Value", value), field("Probability", probability)],
    sql: (name) => createModel(name, on(), "scores", options()),
    on,
  };
}
