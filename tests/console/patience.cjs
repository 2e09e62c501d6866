// How long a test waits.

const assert = require("node:assert/strict");
const { setTimeout } = require("node:timers/promises");

const PATIENCE_MILLISECONDS = 60_000;

/** @param {() => boolean | Promise<boolean>} isSo */
async function eventually(isSo) {
  const end = Date.now() + PATIENCE_MILLISECONDS;
  while (!(await isSo())) {
    assert.ok(Date.now() < end, String(isSo));
    await setTimeout(20);
  }
}

module.exports = { eventually, PATIENCE_MILLISECONDS };
