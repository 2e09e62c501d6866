// Drives the server that libpq's environment variables name. It holds the coins of conftest.py.
const assert = require("node:assert/strict");
const { Client } = require("pg");

/** @param {Client} client */
async function check(client) {
  assert.deepEqual((await client.query("-- ping")).rows, []);

  const heads = { name: "heads", text: "SELECT name FROM coin WHERE side = $1 AND id = $2", values: ["H", 1] };
  for (const answer of [await client.query(heads), await client.query(heads)]) {
    assert.deepEqual(answer.fields.map((field) => field.name), ["name", "probability", "std_error"]);
    assert.ok(Math.abs(answer.rows[0].probability - 0.75) < 0.1);
  }

  await client.query("CREATE TABLE event (id INT, at TIMESTAMPTZ, ok BOOLEAN, size DOUBLE PRECISION, note TEXT)");
  const event = { id: 1, at: new Date("2024-05-01T12:00:00.250Z"), ok: true, size: 1e-7, note: null };
  const inserted = await client.query("INSERT INTO event VALUES ($1, $2, $3, $4, $5)", Object.values(event));
  assert.deepEqual([inserted.command, inserted.rowCount], ["INSERT", 1]);
  assert.deepEqual((await client.query("SELECT * FROM event WHERE id = ANY($1)", [[1, 2]])).rows, [event]);

  const pages = await client.query({ text: "SELECT id FROM coin ORDER BY id", rows: 1, rowMode: "array" });
  assert.deepEqual(pages.rows, [["1"], ["2"]]);

  await assert.rejects(client.query("DELETE FROM event; SELECT * FROM missing"), { code: "42P01" });
  assert.equal((await client.query("SELECT * FROM event")).rowCount, 1);
}

const client = new Client();
client.connect().then(() => check(client)).finally(() => client.end());
