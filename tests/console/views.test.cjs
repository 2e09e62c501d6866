// Live views, over one connection.

const assert = require("node:assert/strict");
const { afterEach, test } = require("node:test");
const { ask, card, eventually, open, row, useConsole } = require("./harness.cjs");

const WORDS = `
  CREATE TABLE word (id BIGINT PRIMARY KEY, string TEXT, label TEXT UNCERTAIN ('O', 'PER', 'LOC'));
  INSERT INTO word (id, string) VALUES (0, 'Ada'), (1, 'met'), (2, 'Bo'), (3, 'in'), (4, 'Oslo')`;

const site = useConsole({ setUp: [WORDS] });
const { sql, visit } = site;
const view = (name, label) => `CREATE MATERIALIZED VIEW ${name} AS SELECT string FROM word WHERE label = '${label}';`;
const streams = () =>
  site.network.requests.filter(({ path, isOpen }) => isOpen && /^\/(events|views)/.test(path)).length;

afterEach(() => sql("DROP TABLE word CASCADE;" + WORDS));

test("views keep their marks, and one that is made anew is followed", async () => {
  const { page } = site;
  await visit("views");
  await page.getByText("No live views yet").waitFor();
  const names = ["v1", "v2", "v3", "v4", "v5", "v6", "v7"];
  await sql(names.map((name) => view(name, "PER")).join(""));
  await page.getByText("Converged").nth(6).waitFor();
  await sql("UPDATE word SET label = CASE string WHEN 'Ada' THEN 'PER' WHEN 'Oslo' THEN 'LOC' END");
  await row(card(page, "v7"), "Ada", /^▲ \d+$/).waitFor();
  await row(card(page, "v7"), "Oslo", "▼ left").waitFor();

  await sql(`DROP MATERIALIZED VIEW v1; ${view("v1", "LOC")}`);
  await row(card(page, "v1").filter({ hasText: "'LOC'" }), "Oslo", /100%/).waitFor();
  assert.equal(await row(card(page, "v7"), "Oslo", "▼ left").count(), 1);
  assert.equal(streams(), 1);
  await sql(`DROP MATERIALIZED VIEW ${names.join(", ")}`);
  await page.getByText("No live views yet").waitFor();
});

test("more windows than a browser has connections share one, which ends with the last", async () => {
  await sql(view("people", "PER"));
  const [profile, windows] = [site.page.context(), []];
  while (windows.length < 7) {
    windows.push(await profile.newPage());
    await visit("views", windows.at(-1));
    await row(card(windows.at(-1), "people"), "Ada").waitFor();
  }
  assert.equal(streams(), 1);
  await visit("query");
  await ask(site.page, "UPDATE word SET label = 'PER' WHERE string = 'Bo'");
  for (const window of windows) await row(card(window, "people"), "Bo", /100%/).waitFor();
  for (const window of windows.slice(1)) await window.close();
  await open(windows[0], "Query");
  await eventually(() => streams() === 0);
});

test("a lost connection is told, and what it missed is caught up on", async () => {
  const { page, network } = site;
  await sql(view("people", "PER"));
  await visit("views");
  await page.getByText("Converged").waitFor();
  const mend = network.lose("request", () => true);
  network.cut();
  await page.getByText("These views may be out of date.").waitFor();
  await sql("UPDATE word SET label = 'PER' WHERE string = 'Bo'");
  mend();
  await row(card(page, "people"), "Bo", /100%/).waitFor();
  assert.equal(await page.getByRole("alert").count(), 0);
});

test("a distribution of more values than a card has rows keeps its histogram", async () => {
  await sql(`INSERT INTO word (id) SELECT n FROM generate_series(5, 40) s (n);
             CREATE MATERIALIZED VIEW wide AS SELECT sum(id * id) AS squares FROM word WHERE label = 'PER'`);
  assert.ok((await sql("SELECT * FROM wide")).length > 501);
  await visit("views");
  await site.page.getByRole("img", { name: "Distribution of squares" }).waitFor();
});
