// No write is lost, doubled or put in the wrong place, however slow the server is. Each test has a window of its own.

const assert = require("node:assert/strict");
const { mkdtemp, readFile, rm, utimes, writeFile } = require("node:fs/promises");
const { tmpdir } = require("node:os");
const { after, afterEach, before, beforeEach, test } = require("node:test");
const { ask, card, inspected, newPage, open, row, screenshot, startBrowser, startServer } = require("./harness.cjs");

const PASSWORDS = { MARGINALIA_PASSWORD: "owner's secret", MARGINALIA_READER_PASSWORD: "reader's secret" };
const OWNER = { httpCredentials: { username: "owner", password: PASSWORDS.MARGINALIA_PASSWORD } };
const READER = { httpCredentials: { username: "reader", password: PASSWORDS.MARGINALIA_READER_PASSWORD } };

const TABLES = `
  CREATE TABLE word (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, string TEXT, label TEXT UNCERTAIN ('O', 'PER', 'LOC'));
  INSERT INTO word (tok_id, doc_id, string) VALUES (0, 0, 'Ada'), (1, 0, 'met'), (2, 0, 'Bo'), (3, 0, 'in'), (4, 0, 'Oslo');
  CREATE FACTOR surer_later AS SELECT 0.8 * tok_id FROM word WHERE label = 'O';
  CREATE TABLE ware (id BIGINT PRIMARY KEY, a TEXT, b TEXT, c TEXT, name TEXT, aisle TEXT UNCERTAIN
    ('art', 'baby', 'books', 'cars', 'food', 'games', 'home', 'music', 'pets', 'tools', 'toys', 'wine'));
  INSERT INTO ware (id, name) VALUES (1, 'a kite'), (2, 'a claret');
  CREATE FACTOR wine AS SELECT 2.0 FROM ware WHERE aisle = 'wine';
  CREATE TABLE log (n INT)`;

let folder, server, browser, page;
const faults = [];
const sql = (text) => server.sql(text);

before(async () => {
  folder = await mkdtemp(`${tmpdir()}/console-`);
  [server, browser] = [await startServer(["serve", "--data", `${folder}/data`], PASSWORDS), await startBrowser()];
  await sql(TABLES);
  await sql(await readFile(`${__dirname}/../../examples/customers.sql`, "utf8"));
  await sql("DELETE FROM people_verdicts");
});

beforeEach(async () => {
  await sql("UPDATE word SET label = NULL; UPDATE ware SET aisle = NULL; DELETE FROM log; DELETE FROM people_verdicts");
  page = await newPage(browser, faults, OWNER);
});

afterEach(async () => {
  await Promise.all(browser.contexts().map((context) => context.close()));
  assert.deepEqual(faults.splice(0), []);
});

after(async () => {
  await Promise.all([browser?.close(), server?.stop()]);
  await rm(folder, { recursive: true });
});

const isWrite = (request) =>
  request.url().includes("/tables/") || /\b(UPDATE|INSERT|DELETE|TRAIN)\b/.test(request.postData() ?? "");

/** Holds back the requests that pass the test, and so their replies, until the function that it gives is called. */
async function delay(isDelayed = isWrite) {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route(/\/(sql|tables\/.*)$/, async (route) => {
    if (isDelayed(route.request())) await released;
    await route.fallback();
  });
  return release;
}

const visit = (address, where = page) => where.goto(`${server.url}/#${address}`);
const unsaved = (where = page) => where.locator("#unsaved");
const allEnded = (where = page) => unsaved(where).locator(".task").last().waitFor({ state: "detached" });
const press = (name, scope = page) => scope.getByRole("button", { name, exact: true });
const labels = async () => (await sql("SELECT observed(label) FROM word ORDER BY tok_id")).flat();

async function type(...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

async function visitWords(name, where = page) {
  await visit(`${name}?table=word&column=label`, where);
  await inspected(where, "Ada");
}

test("labels typed ahead of the server are all stored, in order, though the page is left", async () => {
  await visitWords("documents");
  const release = await delay((request) => isWrite(request) || request.postData()?.includes("why("));
  await type("3", "2", "ArrowRight", "1", "1", "ArrowRight", "2", "ArrowRight", "3", "0");
  assert.equal(await page.locator(".token.unsaved").count(), 4);
  await unsaved().getByText("Bo → PER").waitFor();
  await screenshot(page, "unsaved");
  await open(page, "Query");
  release();
  await allEnded();
  assert.deepEqual(await labels(), ["PER", "O", "PER", null, null]);
  assert.equal(await unsaved().textContent(), "");
});

test("in the queue a digit moves on at once, and a slip can be mended", async () => {
  await visitWords("review");
  const release = await delay();
  await type("2", "3", "ArrowUp", "1", "ArrowDown", "1");
  assert.equal(await page.getByText("saving…").count(), 3);
  release();
  await allEnded();
  assert.deepEqual(await labels(), ["PER", "O", null, "O", null]);
  await inspected(page, "Oslo");
  assert.equal(await page.locator(".queued:focus mark").textContent(), "Oslo");
});

test("one's own label is no conflict, whatever the types of the key and the values", async () => {
  await sql(`CREATE TABLE dose (id NUMERIC(30, 2) PRIMARY KEY, size REAL UNCERTAIN (0.1, 1, 2.5));
             INSERT INTO dose (id) VALUES ('12345678901234567.80')`);
  await visit("review?table=dose&column=size");
  await inspected(page, "12345678901234567.80");
  const release = await delay();
  await type("1", "ArrowUp", "2", "ArrowUp", "3");
  release();
  await allEnded();
  assert.deepEqual(await sql("SELECT observed(size) FROM dose"), [[2.5]]);
});

test("a double click on a value labels one cell", async () => {
  await visitWords("review");
  const choice = await page.locator(".choice", { hasText: "PER" }).boundingBox();
  await page.mouse.click(choice.x + 50, choice.y + 10);
  await inspected(page, "met");
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await allEnded();
  assert.deepEqual(await labels(), ["PER", null, null, null, null]);
});

test("a click is not swallowed by a result that arrives while the button is down", async () => {
  await visitWords("documents");
  const release = await delay();
  await type("2");
  await page.locator(".token", { hasText: "Oslo" }).hover();
  await page.mouse.down();
  const reread = page.waitForResponse((response) => response.request().postData()?.includes("marginals("));
  release();
  await (await reread).finished();
  await page.mouse.up();
  await type("3");
  await allEnded();
  assert.deepEqual(await labels(), ["PER", null, null, null, "LOC"]);
});

test("another value is stored only when it is confirmed, and a digit always means one value", async () => {
  await visit("review?table=ware&column=aisle");
  await inspected(page, "1");
  await page.locator(".queued", { hasText: "a kite" }).waitFor();
  await page.getByLabel("Another value").pressSequentially("toys");
  await allEnded();
  const aisles = async () => (await sql("SELECT observed(aisle) FROM ware ORDER BY id")).flat();
  assert.deepEqual(await aisles(), [null, null]);
  await press("Set").click();
  await type("1");
  await allEnded();
  assert.deepEqual(await aisles(), ["toys", "art"]);
  await type("ArrowUp", "a");
  await allEnded();
  assert.deepEqual(await aisles(), ["toys", "wine"]);
});

test("the second of two reviewers is told, and overwrites only on purpose", async () => {
  const other = await newPage(browser, faults, OWNER);
  await Promise.all([visitWords("review"), visitWords("review", other)]);
  const release = await delay();
  await type("3");
  await other.keyboard.press("2");
  await allEnded(other);
  release();
  await unsaved().getByText("Someone else has chosen PER.").waitFor();
  await screenshot(page, "conflict");
  assert.equal((await labels())[0], "PER");
  await press("Overwrite").click();
  await allEnded();
  assert.equal((await labels())[0], "LOC");
});

test("a label that fails stays on show and guards the window, until it is tried again", async () => {
  await visitWords("documents");
  await page.route("**/sql", (route) => (isWrite(route.request()) ? route.abort() : route.fallback()));
  await type("2");
  await unsaved().getByText("Perhaps not saved: Ada → PER").waitFor();
  await page.locator(".choice").first().waitFor();
  await open(page, "Query");
  await Promise.all([page.waitForEvent("dialog"), page.evaluate("setTimeout(() => location.reload())")]);
  assert.deepEqual(faults.splice(0), ["a dialog: beforeunload"]);
  await page.unroute("**/sql");
  await press("Try again").click();
  await allEnded();
  assert.equal((await labels())[0], "PER");
});

test("a script runs once, whether Run is pressed twice or the page is left and opened again", async () => {
  await visit("query");
  await page.getByRole("textbox", { name: "SQL" }).fill("INSERT INTO log VALUES (1)");
  const run = page.getByRole("button", { name: /^Run/ });
  const release = await delay();
  await run.dblclick();
  await open(page, "Live views");
  await open(page, "Query");
  assert.ok(await run.isDisabled());
  await type("Control+Enter");
  release();
  await allEnded();
  assert.deepEqual(await sql("SELECT count(*) FROM log"), [[1]]);

  // The reply comes between the two clicks.
  await run.click();
  await page.getByText("INSERT 0 1").waitFor();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await allEnded();
  assert.deepEqual(await sql("SELECT count(*) FROM log"), [[2]]);
});

test("a script that fails after its page is left says so, and one that is cancelled never runs", async () => {
  await visit("query");
  const release = await delay();
  await ask(page, "INSERT INTO log VALUES (1)");
  await press("Cancel", unsaved()).click();
  await page.getByText("Cancelled.").waitFor();
  await ask(page, "INSERT INTO log VALUES ('many')");
  await open(page, "Live views");
  release();
  await unsaved().getByText("Not saved: Running INSERT INTO log").waitFor();
  assert.deepEqual(await sql("SELECT count(*) FROM log"), [[0]]);
});

test("the editor's text outlasts a reload, an example and a late error", async () => {
  await visit("query");
  const editor = page.getByRole("textbox", { name: "SQL" });
  await editor.fill("SELECT nothing FROM log");
  await page.reload();
  assert.equal(await editor.textContent(), "SELECT nothing FROM log");
  await press("How many?").click();
  await type("Control+z");
  assert.equal(await editor.textContent(), "SELECT nothing FROM log");

  const release = await delay((request) => request.postData()?.includes("nothing"));
  await type("Control+Enter", "Control+End");
  await page.keyboard.type(" LIM");
  release();
  await page.getByRole("alert").waitFor();
  await page.keyboard.type("IT 1");
  assert.equal(await editor.textContent(), "SELECT nothing FROM log LIMIT 1");
});

async function chooseFile(content) {
  await writeFile(`${folder}/numbers.csv`, content);
  await page.locator("input[type=file]").setInputFiles(`${folder}/numbers.csv`);
  await page.getByLabel("Table").fill("log");
}

test("a file is loaded once though the page is left, and again only on purpose", async () => {
  await visit("load");
  await chooseFile("n\n1\n2\n");
  await page.getByText("The rows will be added to those that log has.").waitFor();
  const release = await delay();
  await press("Load").dblclick();
  assert.ok(await press("Load").isDisabled());
  await page.getByLabel("Table").press("Enter");
  await open(page, "Query");
  release();
  await allEnded();
  assert.deepEqual(await sql("SELECT count(*) FROM log"), [[2]]);

  await open(page, "Load and train");
  await chooseFile("n\n1\n3\n");
  await press("Load").click();
  await page.getByText("numbers.csv was loaded into log before").waitFor();
  assert.deepEqual(await sql("SELECT count(*) FROM log"), [[2]]);
  await press("Add them anyway").click();
  await page.getByText("Loaded 2 rows into log.").waitFor();
});

test("a file that changed on disk is asked for again", async () => {
  await visit("load");
  await chooseFile("n\none\n");
  await press("Load").click();
  await page.getByRole("alert").getByText("line 2").waitFor();
  await writeFile(`${folder}/numbers.csv`, "n\n1\n");
  await utimes(`${folder}/numbers.csv`, 0, Date.now() / 1000 + 60);
  await press("Load").click();
  await page.getByText("numbers.csv has changed or moved since you chose it.").waitFor();
  await chooseFile("n\n1\n");
  await press("Load").click();
  await page.getByText("Loaded 1 row into log.").waitFor();
});

test("training runs once, and goes on when its page is left", async () => {
  await sql(`CREATE TABLE coin (id BIGINT PRIMARY KEY, side TEXT UNCERTAIN ('heads', 'tails'));
             INSERT INTO coin VALUES (1, 'heads'), (2, 'heads');
             CREATE LEARNED FACTOR bias AS SELECT side FROM coin`);
  await visit("load");
  const sent = [];
  page.on("request", (request) => isWrite(request) && sent.push(request.postDataJSON().sql));
  await page.getByLabel("Learn").selectOption("people, without labels");
  await page.locator(".definition", { hasText: /^TRAIN MODEL people$/ }).waitFor();
  await page.getByLabel("Learn").selectOption("coin.side from its evidence");
  const release = await delay();
  await press("Train").dblclick();
  await open(page, "Query");
  release();
  await allEnded();
  assert.equal(sent.length, 1);
  assert.deepEqual(await sql("SELECT side FROM weights.bias WHERE weight > 0"), [["heads"]]);
});

async function firstPair(where = page) {
  await visit("clusters", where);
  const pair = card(where, "Doubtful pairs").locator(".cluster").first();
  await pair.waitFor();
  return { pair, keys: (await pair.locator("td:first-child").allTextContents()).map(Number) };
}

test("a verdict is stored once, its pair stays in place, and it can be taken back", async () => {
  const { pair, keys } = await firstPair();
  const release = await delay();
  await press("Same", pair).dblclick();
  assert.ok(await press("Different", pair).isDisabled());
  release();
  await allEnded();
  await type("Enter");
  await allEnded();
  assert.deepEqual(await sql("SELECT * FROM people_verdicts"), [[...keys, true]]);
  assert.deepEqual((await pair.locator("td:first-child").allTextContents()).map(Number), keys);

  await press("Different", pair).click();
  await allEnded();
  assert.deepEqual(await sql("SELECT * FROM people_verdicts"), [[...keys, false]]);
  await page.getByRole("link", { name: "Show verdicts" }).click();
  await press("Take back", card(page, "Verdicts")).click();
  await allEnded();
  assert.deepEqual(await sql("SELECT * FROM people_verdicts"), []);
});

test("a verdict whose reply is lost is not doubled, and another person's is not overwritten", async () => {
  const { pair, keys } = await firstPair();
  await page.route("**/sql", async (route) => {
    if (!isWrite(route.request())) return route.fallback();
    await route.fetch();
    await route.abort();
  });
  await press("Same", pair).click();
  await press("Try again").waitFor();
  await page.unroute("**/sql");
  await press("Try again").click();
  await allEnded();
  assert.deepEqual(await sql("SELECT * FROM people_verdicts"), [[...keys, true]]);

  await sql("UPDATE people_verdicts SET a = b, b = a, same = false");
  await press("Take back", pair).click();
  await unsaved().getByText("Someone else has chosen Different.").waitFor();
  assert.deepEqual(await sql("SELECT * FROM people_verdicts"), [[...keys.toReversed(), false]]);
});

test("live views keep their marks, and follow a view that is made anew, though there are more than six", async () => {
  const view = (name, label) => `CREATE MATERIALIZED VIEW ${name} AS SELECT string FROM word WHERE label = '${label}';`;
  const names = ["v1", "v2", "v3", "v4", "v5", "v6", "v7"];
  await sql(names.map((name) => view(name, "PER")).join(""));
  await visit("views");
  await page.getByText("Converged").nth(6).waitFor();
  await sql("UPDATE word SET label = CASE string WHEN 'Ada' THEN 'PER' WHEN 'Oslo' THEN 'LOC' END");
  await row(card(page, "v7"), "Ada", /^▲ \d+$/).waitFor();
  await row(card(page, "v7"), "Oslo", "▼ left").waitFor();

  await sql(`DROP MATERIALIZED VIEW v1; ${view("v1", "LOC")}`);
  await row(card(page, "v1").filter({ hasText: "'LOC'" }), "Oslo", /100%/).waitFor();
  assert.equal(await row(card(page, "v7"), "Oslo", "▼ left").count(), 1);
  await sql(`DROP MATERIALIZED VIEW ${names.join(", ")}`);
  await page.getByText("No live views yet").waitFor();
});

test("the reader is offered only what it may do", async () => {
  await sql("CREATE MATERIALIZED VIEW places AS SELECT string FROM word WHERE label = 'LOC'");
  const reader = await newPage(browser, faults, READER);
  await visit("views", reader);
  await row(card(reader, "places"), "Oslo").waitFor();
  assert.deepEqual(await reader.locator("nav a").allTextContents(), ["Query", "Live views"]);
  await open(reader, "Query");
  await press("Rows of places", reader).click();
  await row(card(reader, "Answer"), "Oslo").waitFor();
});

test("a dry run says what it decided, and stores nothing", async () => {
  await visit("load");
  await chooseFile("n\n7\nNA\n");
  await page.getByLabel("Table").fill("trial");
  await page.getByText("Options", { exact: true }).click();
  await page.getByLabel("Dry run").check();
  await press("Load").click();
  await page.getByText("Would load 2 rows into trial.").waitFor();
  await page.getByText('column "n": read as NULL: "NA" (1)').waitFor();
  assert.deepEqual(await sql("SELECT count(*) FROM information_schema.tables WHERE table_name = 'trial'"), [[0]]);
});
