// Ready questions about an uncertain column, with their SQL, their answers and the files to take away.

import { run } from "../api.js";
import { ownTables, subjectsOf } from "../catalog.js";
import { addressOf, card, element, field, select } from "../dom.js";
import { MOST_ROWS } from "../parts/answer.js";
import { nothingYet } from "../parts/messages.js";
import { resultCard } from "../parts/result.js";
import { sqlView } from "../parts/step.js";
import { chooseSubject, namesOf } from "../parts/subject.js";
import { taskIn } from "../parts/task.js";
import { groupsOf, questionsOn } from "../questions.js";

/** @param {import("../main.js").Context} context */
export function resultsPage({ catalog, address, signal }) {
  const subjects = subjectsOf(ownTables(catalog), ({ values }) => values);
  const advice = "Once a table has a model, its totals and likeliest values can be seen and saved here.";
  if (subjects.length === 0) return nothingYet("No results yet", advice, "#models", "Make a model");
  const { subject, chooser } = chooseSubject("results", subjects, address);
  const questions = questionsOn(catalog, subject);
  const question = questions.find(({ name }) => name === address.get("question")) ?? questions[0];
  const groups = groupsOf(catalog, subject);
  const by = groups.find(({ name }) => name === address.get("by"));

  function onchange() {
    const by = groups[grouping.selectedIndex - 1]?.name;
    location.hash = addressOf("results", { ...namesOf(subject), question: questions[asking.selectedIndex].name, by });
  }
  const asking = select(
    questions.map(({ title }) => title),
    { onchange },
  );
  const grouping = select(["nothing", ...groups.map(({ name }) => name)], { onchange });
  [asking.selectedIndex, grouping.selectedIndex] = [questions.indexOf(question), groups.indexOf(by) + 1];

  const [sql, output] = [question.sql(by), element("div", { class: "output" })];
  taskIn(output, signal).read("Running", async (watch) => {
    const answer = await run(`${sql} LIMIT ${MOST_ROWS + 1}`, [], watch);
    return resultCard(sql, answer, {
      signal,
      isCut: answer.rows.length > MOST_ROWS,
      file: `${subject.table.name}_${question.name}`,
      subject,
    });
  });
  return element(
    "div",
    { class: "stack" },
    element("div", { class: "toolbar" }, chooser, field("Show", asking), question.takesGroups && field("By", grouping)),
    card("SQL", null, sqlView(sql)),
    output,
  );
}
