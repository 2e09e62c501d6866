// What can be told of some SQL without parsing it.

/** Comments, strings in their three forms, and quoted names. A nested comment is not matched. */
const OPAQUE = /--.*|\/\*(?:(?!\/\*)[^])*?\*\/|\be'(?:\\[^]|''|[^'\\])*'|'[^']*'|\$(\w*)\$[^]*?\$\1\$|"[^"]*"/gi;

/** Each statement, without its opaque parts. @param {string} sql */
export const statementsOf = (sql) =>
  sql
    .replace(OPAQUE, " ")
    .split(";")
    .map((statement) => statement.trim())
    .filter(Boolean);

/** @param {string} statement */
export const isSetting = (statement) => /^(set|reset)\b/i.test(statement);

const isQuery = (statement) =>
  /^[\s(]*(select|with|values|table|show|explain)\b/i.test(statement) &&
  !/\b(insert|update|delete|into)\b|\/\*/i.test(statement);

/** Whether it is safe to run unasked, or a second time. In doubt, it is not. @param {string} sql */
export const onlyReads = (sql) => statementsOf(sql).every((statement) => isSetting(statement) || isQuery(statement));
