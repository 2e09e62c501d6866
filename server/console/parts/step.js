// A form that writes some SQL, shows it, and runs it through the queue.

import { run } from "../api.js";
import { element, fill, writeButton } from "../dom.js";
import { coloured } from "./editor.js";
import { note, refusal, remarks } from "./messages.js";
import { deadDuring, taskIn } from "./task.js";

/**
 * @typedef {object} Statement
 * @property {string} sql
 * @property {string} label What the queue calls it.
 * @property {import("../dom.js").Child} outcome What is said once it has run.
 * @property {string} [warning] It runs only once this is confirmed.
 */

/** @param {string} sql */
export const sqlView = (sql) => element("pre", { class: "definition", tabindex: 0 }, coloured(sql));

/**
 * @param {string} verb On its button.
 * @param {AbortSignal} signal
 * @param {(statement: Statement) => void} [onDone]
 */
export function createStep(verb, signal, onDone) {
  const [controls, preview, outcome] = [element("div", { class: "toolbar" }), element("div"), element("div")];
  const task = taskIn(outcome, signal);
  const submit = deadDuring(verb, writeButton(verb, undefined, { class: "primary" }), signal);
  /** Gives a string that says why, while there is nothing to run. @type {() => Statement | string} */
  let compose;

  function update() {
    const statement = compose();
    submit.disabled = !statement.sql;
    fill(preview, statement.sql ? sqlView(statement.sql) : note(statement));
  }

  function onsubmit(event) {
    event.preventDefault();
    const statement = compose();
    let { warning } = statement;
    async function work(watch) {
      const refused = warning && refusal(warning, `${verb} it`);
      warning = undefined;
      if (refused) throw refused;
      const { notices } = await run(statement.sql, [], watch);
      onDone?.(statement);
      return [note(statement.outcome), remarks(notices)];
    }
    task.write({ id: verb, label: statement.label, work });
  }

  const footer = element("div", { class: "toolbar" }, submit);
  const form = element(
    "form",
    { class: "step", onsubmit, oninput: update, onchange: update },
    controls,
    preview,
    footer,
  );
  submit.disabled = true;
  return {
    nodes: [form, outcome],
    /** @type {(content: import("../dom.js").Child, statement: () => Statement | string) => void} */
    offer(content, statement) {
      if (content !== undefined) fill(controls, content);
      compose = statement;
      update();
    },
  };
}
