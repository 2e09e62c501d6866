// The SQL editor: CodeJar for editing, with Prism's tokens as its colours.

import { element, fill } from "../dom.js";
import { CodeJar } from "../vendor/codejar.js";

const { Prism } = window;
const GRAMMAR = {
  comment: Prism.languages.sql.comment,
  string: { pattern: /'(?:''|[^'])*'/, greedy: true },
  identifier: { pattern: /"(?:""|[^"])*"/, greedy: true },
  uncertainty: /\b(?:probability|std_error|expected|expected_error|credible|estimate|calibrate|given|uncertain|factor|learned|train|assertion)\b/i,
  function: /\b(?!(?:and|as|exists|in|not|or|values)\b)\w+(?=\()/i,
  keyword: [Prism.languages.sql.keyword, /\b(?:and|between|in|is|like|materialized|not|or)\b/i],
  number: [Prism.languages.sql.number, Prism.languages.sql.boolean],
};
// Names that PostgreSQL reserves. Prism's list would also quote such common names as `text` and `value`.
const RESERVED = new Set(
  `all and any array as asc case cast check column create default desc distinct else end except false fetch for from full
   given group having in inner intersect into is join left like limit not null offset on or order right select some table
   then to true union unique user using when where window with`.split(/\s+/),
);

/** @param {string} name */
export const isKeyword = (name) => RESERVED.has(name);

/** @param {string} sql */
export const coloured = (sql) =>
  Prism.tokenize(sql, GRAMMAR).map((token) =>
    typeof token === "string" ? token : element("span", { class: `sql-${token.type}` }, token.content),
  );

/** @type {(sql: string, onRun: () => void) => object} `onRun` is called on Ctrl+Enter. */
export function createEditor(sql, onRun) {
  const node = element("div", {
    class: "editor",
    role: "textbox",
    "aria-label": "SQL",
    "aria-multiline": "true",
    "data-focus": true,
    onkeydown: (event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (!event.repeat) onRun();
    },
  });
  // Tab is left to move the focus, so that the keyboard is never trapped here.
  const jar = CodeJar(node, () => fill(node, coloured(node.textContent)), { catchTab: false, addClosing: false });
  // Lines that are dropped or dictated arrive as blocks or breaks. CodeJar would join them, and a comment could swallow the next.
  node.addEventListener("input", () => {
    if (![...node.querySelectorAll("div, br")].some((part) => part.matches("div") || part.nextSibling)) return;
    jar.updateCode(node.innerText);
    getSelection().collapse(node, node.childNodes.length);
  });
  jar.updateCode(sql);
  return {
    node,
    get: () => jar.toString(),
    /** Undo brings back the text before. CodeJar records its history only while it has the focus. @param {string} sql */
    replace(sql) {
      node.focus();
      jar.recordHistory();
      jar.updateCode(sql);
      jar.restore({ start: sql.length, end: sql.length });
      jar.recordHistory();
    },
    /** It selects nothing, since the next key would replace that. @type {(line: number, column: number) => void} */
    moveTo(line, column) {
      const start = jar
        .toString()
        .split("\n")
        .slice(0, line - 1)
        .reduce((sum, text) => sum + text.length + 1, column - 1);
      node.focus();
      jar.restore({ start, end: start });
    },
  };
}
