// What could be learned from what. Only training that has something to learn from is listed.

import { run } from "./api.js";
import { literal, modelsIn, subjectsOf } from "./catalog.js";
import { readable } from "./examples.js";

/** @typedef {{title: string, model: string | null, sql: string, hasMethod?: boolean}} Lesson */

/** @type {(catalog: import("./catalog.js").Relation[], watch: import("./api.js").Watch) => Promise<Lesson[]>} */
export async function readLessons(catalog, watch) {
  const learnsAlone = ({ modelKind }) => ["duplicates", "relations"].includes(modelKind);
  const lessons = subjectsOf(catalog, learnsAlone).map(({ column: { model } }) => ({
    title: `${model}, without labels`,
    model,
    sql: `TRAIN MODEL ${readable(model)}`,
  }));

  const models = modelsIn(catalog).map(({ name }) => name);
  const learned = await run(
    "SELECT table_name FROM information_schema.tables WHERE table_schema = 'weights'",
    [],
    watch,
  );
  const hasOwnFactors = learned.rows.some(([factor]) => !models.some((model) => factor.startsWith(`${model}_`)));
  const learnsFromLabels = (column) =>
    column.values?.length > 0 && (column.model ? !learnsAlone(column) : hasOwnFactors);
  for (const subject of subjectsOf(catalog, learnsFromLabels)) lessons.push(...(await fromLabels(subject, watch)));
  return lessons;
}

/** From each column that holds some of the subject's values and no others, and from its evidence. */
async function fromLabels({ table, column }, watch) {
  const [rows, cell] = [readable(table.name), readable(column.name)];
  const alike = table.columns.filter(
    ({ name, type, values }) => !values && type === column.type && !table.key.includes(name),
  );
  const sources = [
    ...alike.map(({ name }) => ({ name, value: readable(name), hasMethod: true })),
    { name: "its evidence", value: `observed(${cell})` },
  ];
  const tests = sources.map(({ value }) => `bool_and(${value} IN (${column.values.map(literal)}))`);
  const [fits] = (await run(`SELECT ${tests} FROM ${rows}`, [], watch)).rows;
  return sources
    .filter((_, index) => fits[index])
    .map(({ name, value, hasMethod }) => ({
      title: `${table.name}.${column.name} from ${name}`,
      model: column.model,
      sql: `TRAIN ${rows} SET ${cell} = ${value}${hasMethod ? ` WHERE ${value} IS NOT NULL` : ""}`,
      hasMethod,
    }));
}
