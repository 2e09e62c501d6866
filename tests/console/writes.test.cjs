// No write is lost, doubled or put in the wrong place, however late the server's reply is.

const assert = require("node:assert/strict");
const { utimes, writeFile } = require("node:fs/promises");
const { beforeEach, test } = require("node:test");
const {
  allEnded,
  ask,
  card,
  chooseFile,
  clickAgain,
  eventually,
  example,
  inspected,
  open,
  press,
  savedAs,
  screenshot,
  type,
  useConsole,
} = require("./harness.cjs");
const { isWrite } = require("./network.cjs");

const TABLES = `
  CREATE TABLE word (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, string TEXT, label TEXT UNCERTAIN ('O', 'PER', 'LOC'));
  INSERT INTO word (tok_id, doc_id, string) VALUES (0, 0, 'Ada'), (1, 0, 'met'), (2, 0, 'Bo'), (3, 0, 'in'), (4, 0, 'Oslo');
  CREATE FACTOR surer_later AS SELECT 0.8 * tok_id FROM word WHERE label = 'O';
  CREATE TABLE ware (id BIGINT PRIMARY KEY, a TEXT, b TEXT, c TEXT, name TEXT, aisle TEXT UNCERTAIN
    ('art', 'baby', 'books', 'cars', 'food', 'games', 'home', 'music', 'pets', 'tools', 'toys', 'wine'));
  INSERT INTO ware (id, name) VALUES (1, 'a kite'), (2, 'a claret');
  CREATE FACTOR wine AS SELECT 2.0 FROM ware WHERE aisle = 'wine';
  CREATE TABLE log (n INT)`;

const site = useConsole({ setUp: [TABLES, example("customers.sql")] });
const { sql, visit } = site;
let page, network;

beforeEach(async () => {
  ({ page, network } = site);
  await sql("UPDATE word SET label = NULL; UPDATE ware SET aisle = NULL; DELETE FROM log; DELETE FROM people_verdicts");
});

const unsaved = () => page.locator("#unsaved");
const labels = async () => (await sql("SELECT observed(label) FROM word ORDER BY tok_id")).flat();

async function visitWords(name, where = page) {
  await visit(`${name}?table=word&column=label`, where);
  await inspected(where, "Ada");
}

test("labels typed ahead of the server are all stored, in order, though the page is left", async () => {
  await visitWords("documents");
  const release = network.delay("reply", (request) => isWrite(request) || request.body.includes("why("));
  await type(page, "3", "2", "ArrowRight", "1", "1", "ArrowRight", "2", "ArrowRight", "3", "0");
  assert.equal(await page.locator(".token.unsaved").count(), 4);
  await unsaved().getByText("Bo → PER").waitFor();
  await screenshot(page, "unsaved");
  await open(page, "Query");
  await release();
  await allEnded(page);
  assert.deepEqual(await labels(), ["PER", "O", "PER", null, null]);
  assert.equal(await unsaved().textContent(), "");
});

test("in the queue a digit moves on at once, and a slip can be mended", async () => {
  await visitWords("review");
  const release = network.delay("reply");
  await type(page, "2", "3", "ArrowUp", "1", "ArrowDown", "1");
  assert.equal(await page.getByText("saving…").count(), 3);
  await release();
  await allEnded(page);
  assert.deepEqual(await labels(), ["PER", "O", null, "O", null]);
  await inspected(page, "Oslo");
  assert.equal(await page.locator(".queued:focus mark").textContent(), "Oslo");
});

test("one's own label is no conflict, whatever the types of the key and the values", async () => {
  await sql(`CREATE TABLE dose (id NUMERIC(30, 2) PRIMARY KEY, size REAL UNCERTAIN (0.1, 1, 2.5));
             INSERT INTO dose (id) VALUES ('12345678901234567.80')`);
  await visit("review?table=dose&column=size");
  await inspected(page, "12345678901234567.80");
  const release = network.delay("reply");
  await type(page, "1", "ArrowUp", "2", "ArrowUp", "3");
  await release();
  await allEnded(page);
  assert.deepEqual(await sql("SELECT observed(size) FROM dose"), [[2.5]]);
});

test("a double click on a value labels one cell", async () => {
  await visitWords("review");
  const choice = page.locator(".choice", { hasText: "PER" });
  await choice.click();
  await inspected(page, "met");
  await clickAgain(choice);
  await allEnded(page);
  assert.deepEqual(await labels(), ["PER", null, null, null, null]);
});

test("a click is not swallowed by a result that arrives while the button is down", async () => {
  await visitWords("documents");
  const release = network.delay("reply");
  await type(page, "2");
  await page.locator(".token", { hasText: "Oslo" }).hover();
  await page.mouse.down();
  const before = network.requests.length;
  await release();
  await eventually(() =>
    network.requests.slice(before).some(({ body, isOpen }) => body.includes("marginals(") && !isOpen),
  );
  await page.mouse.up();
  await type(page, "3");
  await allEnded(page);
  assert.deepEqual(await labels(), ["PER", null, null, null, "LOC"]);
});

test("another value is stored only when it is confirmed, and a digit always means one value", async () => {
  await visit("review?table=ware&column=aisle");
  await inspected(page, "1");
  await page.locator(".queued", { hasText: "a kite" }).waitFor();
  await page.getByLabel("Another value").pressSequentially("toys");
  await allEnded(page);
  const aisles = async () => (await sql("SELECT observed(aisle) FROM ware ORDER BY id")).flat();
  assert.deepEqual(await aisles(), [null, null]);
  await press(page, "Set").click();
  await type(page, "1");
  await allEnded(page);
  assert.deepEqual(await aisles(), ["toys", "art"]);
  await type(page, "ArrowUp", "a");
  await allEnded(page);
  assert.deepEqual(await aisles(), ["toys", "wine"]);
});

test("the second of two reviewers is told, and overwrites only on purpose", async () => {
  const other = await site.newPage();
  await Promise.all([visitWords("review"), visitWords("review", other)]);
  const release = network.delay("request", (request) => isWrite(request) && request.body.includes("'LOC'"));
  await type(page, "3");
  await other.keyboard.press("2");
  await allEnded(other);
  await release();
  await unsaved().getByText("Someone else has chosen PER.").waitFor();
  await screenshot(page, "conflict");
  assert.equal((await labels())[0], "PER");
  await press(page, "Overwrite").click();
  await allEnded(page);
  assert.equal((await labels())[0], "LOC");
});

test("a label that fails stays on show and guards the window, until it is tried again", async () => {
  await visitWords("documents");
  const mend = network.lose("request");
  await type(page, "2");
  await unsaved().getByText("Perhaps not saved: Ada → PER").waitFor();
  await page.locator(".choice").first().waitFor();
  await open(page, "Query");
  await Promise.all([page.waitForEvent("dialog"), page.evaluate("setTimeout(() => location.reload())")]);
  assert.deepEqual(site.faults.splice(0), ["a dialog: beforeunload"]);
  mend();
  await press(page, "Try again").click();
  await allEnded(page);
  assert.equal((await labels())[0], "PER");
});

test("a script runs once, whether Run is pressed twice or the page is left and opened again", async () => {
  await visit("query");
  await page.getByRole("textbox", { name: "SQL" }).fill("INSERT INTO log VALUES (1)");
  const run = page.getByRole("button", { name: /^Run/ });
  const release = network.delay("reply");
  await run.dblclick();
  await open(page, "Live views");
  await open(page, "Query");
  assert.ok(await run.isDisabled());
  await type(page, "Control+Enter");
  await release();
  await allEnded(page);
  assert.deepEqual(await sql("SELECT count(*) FROM log"), [[1]]);

  // The reply comes between the two clicks.
  await run.click();
  await page.getByText("INSERT 0 1").waitFor();
  await clickAgain(run);
  await allEnded(page);
  assert.deepEqual(await sql("SELECT count(*) FROM log"), [[2]]);
});

test("a script that fails after its page is left says so, and one that is cancelled never runs", async () => {
  await visit("query");
  const release = network.delay("request");
  await ask(page, "INSERT INTO log VALUES (1)");
  await press(unsaved(), "Cancel").click();
  await page.getByText("Cancelled.").waitFor();
  await ask(page, "INSERT INTO log VALUES ('many')");
  await open(page, "Live views");
  await release();
  await unsaved().getByText("Not saved: Running INSERT INTO log").waitFor();
  assert.deepEqual(await sql("SELECT count(*) FROM log"), [[0]]);
});

test("the editor's text outlasts a reload, an example and a late error", async () => {
  await visit("query");
  const editor = page.getByRole("textbox", { name: "SQL" });
  await editor.fill("SELECT nothing FROM log");
  await page.reload();
  assert.equal(await editor.textContent(), "SELECT nothing FROM log");
  await press(page, "How many?").click();
  await type(page, "Control+z");
  assert.equal(await editor.textContent(), "SELECT nothing FROM log");

  const release = network.delay("reply", ({ body }) => body.includes("nothing"));
  await type(page, "Control+Enter", "Control+End");
  await page.keyboard.type(" LIM");
  await release();
  await page.getByRole("alert").waitFor();
  await page.keyboard.type("IT 1");
  assert.equal(await editor.textContent(), "SELECT nothing FROM log LIMIT 1");
});

async function preview(content) {
  await chooseFile(page, `${site.folder}/numbers.csv`, content);
  await page.getByLabel("Table").fill("log");
  await press(page, "Preview").click();
}

test("a file is loaded once though the page is left, and again only on purpose", async () => {
  await visit("load");
  await preview("n\n1\n2\n");
  await page.getByText("They are added to the rows that it has.").waitFor();
  const release = network.delay("reply");
  await press(page, "Load").dblclick();
  assert.ok(await press(page, "Preview").isDisabled());
  await page.getByLabel("Table").press("Enter");
  await open(page, "Query");
  await release();
  await allEnded(page);
  assert.deepEqual(await sql("SELECT n FROM log ORDER BY n"), [[1], [2]]);

  await open(page, "Load");
  await preview("n\n1\n3\n");
  await page.getByText("numbers.csv was loaded into log before").waitFor();
  await press(page, "Add them anyway").waitFor();
  await page.getByLabel("Replace").check();
  assert.equal(await press(page, "Add them anyway").count(), 0);
  await press(page, "Preview").click();
  await press(page, "Load").click();
  await page.getByText("Loaded 2 rows into log.").waitFor();
  assert.deepEqual(await sql("SELECT n FROM log ORDER BY n"), [[1], [3]]);
});

test("a load whose reply is lost is not repeated unawares", async () => {
  await visit("load");
  await preview("n\n1\n2\n");
  network.loseOne("reply");
  await press(page, "Load").click();
  await page.getByText("No reply came.").waitFor();
  await press(page, "Preview").click();
  await page.getByText("numbers.csv was loaded into log before").waitFor();
  assert.deepEqual(await sql("SELECT count(*) FROM log"), [[2]]);
});

test("a script that the browser sends again by itself writes once, and a query is answered", async () => {
  await visit("query");
  network.loseOne("reply");
  await ask(page, "INSERT INTO log VALUES (1)");
  await page.getByText("It may have been stored.").waitFor();
  assert.equal(network.requests.filter(isWrite).length, 2);
  assert.deepEqual(await sql("SELECT n FROM log"), [[1]]);
  network.loseOne("reply", ({ body }) => body.includes("4321"));
  await ask(page, "SELECT 'n' || 4321");
  await page.getByRole("cell", { name: "n4321" }).waitFor();
});

test("a file that changed on disk since its preview is asked for again", async () => {
  await visit("load");
  await preview("n\n1\n");
  await press(page, "Load").waitFor();
  await writeFile(`${site.folder}/numbers.csv`, "n\n2\n3\n");
  await utimes(`${site.folder}/numbers.csv`, 0, Date.now() / 1000 + 60);
  await press(page, "Load").click();
  await page.getByText("numbers.csv has changed or moved since you chose it.").waitFor();
  assert.deepEqual(await sql("SELECT n FROM log"), []);
  await preview("n\n2\n3\n");
  await press(page, "Load").click();
  await page.getByText("Loaded 2 rows into log.").waitFor();
});

test("so is a refused file that was mended on disk, and has shrunk", async () => {
  await visit("load");
  await preview("n\nnineteen\n");
  await page.getByRole("alert").getByText("line 2").waitFor();
  await writeFile(`${site.folder}/numbers.csv`, "n\n19\n");
  await utimes(`${site.folder}/numbers.csv`, 0, Date.now() / 1000 + 60);
  await press(page, "Preview").click();
  await page.getByText("numbers.csv has changed or moved since you chose it.").waitFor();
});

test("training runs once, and goes on when its page is left", async () => {
  await sql(`CREATE TABLE coin (id BIGINT PRIMARY KEY, side TEXT UNCERTAIN ('heads', 'tails'));
             INSERT INTO coin VALUES (1, 'heads'), (2, 'heads');
             CREATE LEARNED FACTOR bias AS SELECT side FROM coin`);
  await visit("models");
  await page.getByLabel("Learn").selectOption("people, without labels");
  await page.locator(".definition", { hasText: /^TRAIN MODEL people$/ }).waitFor();
  await page.getByLabel("Learn").selectOption("coin.side from its evidence");
  const release = network.delay("reply");
  await press(page, "Train").dblclick();
  await page.keyboard.press("Enter");
  await open(page, "Query");
  await release();
  await allEnded(page);
  assert.equal(network.requests.filter(isWrite).length, 1);
  assert.deepEqual(await sql("SELECT side FROM weights.bias WHERE weight > 0"), [["heads"]]);
});

test("an undo that is typed ahead of the server takes back just its label, and never another person's", async () => {
  await visitWords("documents");
  const release = network.delay("reply");
  await type(page, "2", "ArrowRight", "1", "ArrowRight", "3", "Control+z", "Control+z");
  await release();
  await allEnded(page);
  assert.deepEqual(await labels(), ["PER", null, null, null, null]);
  await sql("UPDATE word SET label = 'LOC' WHERE tok_id = 0");
  await type(page, "Control+z");
  await unsaved().getByText("Someone else has chosen LOC.").waitFor();
  assert.equal((await labels())[0], "LOC");
});

test("the undo of a label that was refused leaves the other person's", async () => {
  await visitWords("documents");
  await sql("UPDATE word SET label = 'LOC' WHERE tok_id = 0");
  const release = network.delay("reply");
  await type(page, "2", "Control+z");
  await release();
  await allEnded(page);
  assert.equal((await labels())[0], "LOC");
});

for (const isAhead of [false, true]) {
  test(`an undo ${isAhead ? "typed ahead" : "of a stored label"} leaves the same label of another person`, async () => {
    await visitWords("documents");
    await sql("UPDATE word SET label = 'PER' WHERE tok_id = 0");
    const release = network.delay("reply");
    await type(page, "2");
    if (!isAhead) await release().then(() => allEnded(page));
    await type(page, "Control+z");
    await release();
    await allEnded(page);
    assert.equal((await labels())[0], "PER");
    assert.equal(await unsaved().textContent(), "");
  });
}

test("an undo that is refused does not hold up the earlier ones", async () => {
  await sql("INSERT INTO word (tok_id, doc_id, string) VALUES (5, 0, 'today')");
  await visitWords("documents");
  await type(page, "2");
  await page.locator(".token", { hasText: "today" }).click();
  await type(page, "1");
  await allEnded(page);
  await sql("DELETE FROM word WHERE tok_id = 5");
  await type(page, "Control+z");
  await unsaved().getByText("Its row is gone.").waitFor();
  await type(page, "Control+z");
  await allEnded(page);
  assert.deepEqual(await labels(), [null, null, null, null, null]);
});

test("the queue is refilled while labels are typed, and says when keys label nothing", async () => {
  await sql(`CREATE TABLE toss (id BIGINT PRIMARY KEY, side TEXT UNCERTAIN ('heads', 'tails'));
             INSERT INTO toss (id) SELECT * FROM generate_series(1, 22)`);
  const labelled = async () => (await sql("SELECT count(observed(side)) FROM toss"))[0][0];
  const isRefill = ({ body }) => body.includes("m.runner_up");
  await visit("review?table=toss&column=side");
  await page.locator(".choice").first().waitFor();
  const release = network.delay("reply", isRefill);
  await type(page, "1");
  await eventually(() => network.requests.filter(isRefill).length === 2);
  await type(page, ...Array(24).fill("1"));
  await page.getByText("keys label nothing").waitFor();
  await allEnded(page);
  assert.equal(await labelled(), 20);
  assert.deepEqual(
    network.requests.filter(isRefill).map(({ isOpen }) => isOpen),
    [false, true],
  );
  await release();
  await eventually(async () => (await page.locator(".queued:not(.decided)").count()) === 2);
  await type(page, "2", "2");
  await page.getByText("There is nothing to label.").waitFor();
  assert.deepEqual(await sql("SELECT count(*) FROM toss WHERE observed(side) = 'tails'"), [[2]]);
  assert.equal(await labelled(), 22);
});

test("a split replaces a verdict of Same, and its undo brings that back", async () => {
  const [[a, b]] = await sql(`SELECT min(id), max(id) FROM resolve('customer') r (id, entity_id)
                              GROUP BY entity_id HAVING count(*) > 1 ORDER BY 1 LIMIT 1`);
  await sql(`INSERT INTO people_verdicts VALUES (${b}, ${a}, true)`);
  await visit("clusters");
  await page.getByRole("checkbox", { name: `Row ${a}`, exact: true }).check();
  await press(page, "Split off the ticked rows").click();
  await allEnded(page);
  assert.deepEqual(await sql("SELECT DISTINCT same FROM people_verdicts"), [[false]]);
  await press(page, "Undo").click();
  await allEnded(page);
  assert.deepEqual(await sql("SELECT * FROM people_verdicts"), [[a, b, true]]);
});

test("Duplicates compares columns of any name", async () => {
  await sql(`CREATE TABLE guest (id BIGINT PRIMARY KEY, "Last, First" TEXT, "Size 5""" TEXT);
             INSERT INTO guest VALUES (1, 'Okafor, Margaret', 'a'), (2, 'Okafor, Margaret', 'a'), (3, 'Zhang, Wei', 'b')`);
  await visit("models?table=guest");
  for (const name of ["Last, First", 'Size 5"']) await page.getByRole("checkbox", { name }).check();
  await press(page, "Create").click();
  await page.getByText(/^Created/).waitFor();
  assert.deepEqual(await sql("SELECT a, b FROM guest_duplicates_pairs WHERE a = 1 AND b = 2"), [[1, 2]]);
});

test("Results saves its rows as Parquet", async () => {
  await visit("results?table=word&column=label");
  const file = await savedAs(site, "Parquet");
  await fetch(`${site.server.url}/tables/from_parquet/rows?format=parquet&create=true`, { method: "POST", body: file });
  assert.deepEqual(await sql("SELECT label FROM from_parquet ORDER BY 1"), [["LOC"], ["O"], ["PER"]]);
});

async function firstPair(where = page) {
  await visit("clusters", where);
  const pair = card(where, "Doubtful pairs").locator(".cluster").first();
  await pair.waitFor();
  return { pair, keys: (await pair.locator("tr:first-child td").allTextContents()).map(Number) };
}

test("a verdict is stored once, its pair stays in place, and it can be taken back", async () => {
  const { pair, keys } = await firstPair();
  const release = network.delay("reply");
  await press(pair, "Same").dblclick();
  assert.ok(await press(pair, "Different").isDisabled());
  await release();
  await allEnded(page);
  await type(page, "Enter");
  await allEnded(page);
  assert.deepEqual(await sql("SELECT * FROM people_verdicts"), [[...keys, true]]);
  assert.deepEqual((await pair.locator("tr:first-child td").allTextContents()).map(Number), keys);

  await press(pair, "Different").click();
  await allEnded(page);
  assert.deepEqual(await sql("SELECT * FROM people_verdicts"), [[...keys, false]]);
  await page.getByRole("link", { name: "Show verdicts" }).click();
  await press(card(page, "Verdicts"), "Take back").click();
  await allEnded(page);
  assert.deepEqual(await sql("SELECT * FROM people_verdicts"), []);
});

test("a verdict whose reply is lost is not doubled, and another person's is not overwritten", async () => {
  const { pair, keys } = await firstPair();
  const mend = network.lose("reply");
  await press(pair, "Same").click();
  await press(page, "Try again").waitFor();
  mend();
  await press(page, "Try again").click();
  await allEnded(page);
  assert.deepEqual(await sql("SELECT * FROM people_verdicts"), [[...keys, true]]);

  await sql("UPDATE people_verdicts SET a = b, b = a, same = false");
  await press(pair, "Take back").click();
  await unsaved().getByText("Someone else has chosen Different.").waitFor();
  assert.deepEqual(await sql("SELECT * FROM people_verdicts"), [[...keys.toReversed(), false]]);
});
