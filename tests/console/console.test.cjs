// Uses the console on the demo, as a person would.

const assert = require("node:assert/strict");
const { beforeEach, test } = require("node:test");
const {
  allEnded,
  ask,
  card,
  chooseFile,
  inspected,
  open,
  press,
  row,
  saved,
  screenshot,
  useConsole,
} = require("./harness.cjs");

const site = useConsole({ command: "demo" });
const { sql, visit } = site;
let page;

beforeEach(async () => {
  ({ page } = site);
  await visit("query");
});

test("an answer shows as bars with whiskers, and a count as a histogram", async () => {
  await ask(
    page,
    "SELECT string, probability, std_error\nFROM token\nWHERE label = 'PER' AND doc_id = 0 AND probability > 0.02",
  );
  await row(card(page, "Answer"), "Madsen").locator(".whisker").waitFor();
  await card(page, "Answer").getByText("Converged").waitFor();
  await screenshot(page, "query");
  await page.getByRole("button", { name: "How many?" }).click();
  await page.getByRole("img", { name: /Distribution of count/ }).waitFor();
  await screenshot(page, "histogram");
});

test("every example runs", async () => {
  await press(page, "How many?").waitFor();
  for (const example of await page.locator(".example").all()) {
    await example.click();
    await page.locator('.output[aria-busy="false"]').waitFor();
    assert.deepEqual(await page.getByRole("alert").allTextContents(), []);
  }
});

test("a mistake is named, and long integers keep their digits", async () => {
  await ask(page, "SELECT strnig FROM token");
  await page.getByRole("alert").getByText("strnig").first().waitFor();
  await screenshot(page, "mistake");
  await ask(page, "SELECT 9007199254740993 AS n, '=1+1' AS formula");
  await row(card(page, "Answer"), "9007199254740993").waitFor();
  assert.match(await saved(site), /9007199254740993,"?'=1\+1/);
});

test("a live view moves when evidence arrives", async () => {
  await open(page, "Live views");
  await page.getByText("Converged").nth(3).waitFor();
  assert.equal(await row(card(page, "near_washington"), "bid", /100%/).count(), 0);
  await screenshot(page, "views");
  await sql(
    "UPDATE token SET label = 'PER' WHERE doc_id = 0 AND string = 'bid'; UPDATE token SET label = 'LOC' WHERE tok_id = 0",
  );
  await row(card(page, "near_washington"), "bid", /100%/).waitFor();
  await sql("UPDATE token SET label = NULL WHERE doc_id = 0");
  await row(card(page, "near_washington"), "bid", /100%/).waitFor({ state: "detached" });
});

test("correcting a label changes the answer, and withdrawing it changes it back", async () => {
  await open(page, "Documents");
  await page
    .getByRole("button", { name: /^Washington/ })
    .first()
    .click();
  await inspected(page, "Washington");
  await page.getByRole("rowheader", { name: "skip_edge" }).waitFor();
  const names = card(page, "Names in this text");
  await row(names, "Washington", "PER").waitFor();
  await screenshot(page, "documents");

  await page.locator(".choice", { hasText: "MISC" }).click();
  // Short of certain, since the next word may be part of the name.
  const corrected = row(names, "Washington", "MISC", /(9\d\.\d|100)%/);
  await corrected.waitFor();
  assert.deepEqual(await sql("SELECT observed(label) FROM token WHERE tok_id = 0"), [["MISC"]]);
  await page.getByRole("button", { name: "Withdraw evidence" }).waitFor();
  await page.keyboard.press("0");
  await corrected.waitFor({ state: "detached" });
  await page.locator(".token:focus").waitFor();
  await page.keyboard.press("ArrowRight");
  await inspected(page, "weighs");
});

test("the queue is worked by keyboard, in the dark", async () => {
  await page.getByRole("button", { name: "Dark theme" }).click();
  await open(page, "Review");
  await inspected(page, await page.locator(".queued mark").first().textContent());
  await page.keyboard.press("ArrowDown");
  const second = await page.locator(".queued mark").nth(1).textContent();
  await inspected(page, second);
  await screenshot(page, "review");
  await page.keyboard.press("3");
  await allEnded(page);
  const corrected = "SELECT string, observed(label) FROM token WHERE observed(label) IS NOT NULL";
  assert.deepEqual(await sql(corrected), [[second, "ORG"]]);
});

test("an uploaded token <script> is shown as typed", async () => {
  const tokens = ["<script>", "alert(1)", "</script>", "<img/src/onerror=alert(2)>"];
  await open(page, "Load");
  await chooseFile(page, `${site.folder}/late-edition.conll`, tokens.map((token) => `${token}\t_\n`).join(""));
  await page.getByLabel("Table").fill("token");
  await press(page, "Preview").click();
  await press(page, "Load").click();
  await page.getByText("Loaded 4 rows into token.").waitFor();
  await screenshot(page, "load");

  const [[last]] = await sql("SELECT max(doc_id) FROM token");
  await visit(`documents?document=${last}`);
  await page.getByRole("button", { name: /^<script>/ }).click();
  await inspected(page, "<script>");
  assert.deepEqual(await page.locator(".token").allTextContents(), tokens);
  await open(page, "Query");
  await ask(page, "SELECT string FROM token WHERE string = '<script>'");
  await row(card(page, "Answer"), "<script>").waitFor();
});

test("any table can be reviewed, whatever its names and key", async () => {
  const table = `"it's <b>""odd"""`;
  await sql(`CREATE TABLE ${table} ("select" TEXT, n BIGINT, "Is It?" BOOLEAN UNCERTAIN, PRIMARY KEY ("select", n));
             INSERT INTO ${table} VALUES ('o''clock', 9007199254740993, NULL)`);
  await open(page, "Review");
  await page.getByLabel("Column").selectOption(`it's <b>"odd".Is It?`);
  await inspected(page, "o'clock, 9007199254740993");
  await page.locator(".choice", { hasText: "true" }).click();
  await page.getByText("No cell is in doubt.").waitFor();
  assert.deepEqual(await sql(`SELECT observed("Is It?") FROM ${table}`), [[true]]);
});

test("numbers are shown as stored, and an estimate never as exact", async () => {
  await ask(page, "SELECT 123456789.99::float8, '12345678901234567.80'::numeric(30, 2), 0.1::float8 + 0.2::float8");
  await row(card(page, "Answer"), "123456789.99", "12345678901234567.80", "0.30000000000000004").waitFor();
  await ask(page, "SELECT doc_id, probability FROM token WHERE label = 'O' AND doc_id = 0");
  await row(card(page, "Answer"), "≈100%").waitFor();
});

test("the histogram of a small share has the bins of its count", async () => {
  const bins = async (expression, name) => {
    await ask(page, `SELECT ${expression} AS ${name} FROM token WHERE label = 'PER' AND doc_id = 0`);
    await page.getByRole("img", { name: `Distribution of ${name}` }).waitFor();
    return page.locator(".bin .filled").evaluateAll((bars) => bars.map((bar) => bar.style.cssText));
  };
  assert.deepEqual(await bins("count(*)::float8 / 2722", "share"), await bins("count(*)", "people"));
  await bins("count(*)::float8 / 2722", "share");
  assert.match(await page.locator("figcaption").textContent(), /^0\.00\d+ expected share · 90% between 0\.\d{1,7} and/);
});

test("a script says what ran, and any that only reads can be saved", async () => {
  await ask(
    page,
    "-- it's a read; no more\nSET tolerance = 0.1; WITH one AS (SELECT 'delete' AS word) SELECT * FROM one",
  );
  await page.getByText("2 statements ran.").waitFor();
  await page.getByText("Save as CSV").waitFor();
  await ask(page, "SET tolerance = 0.1");
  await page.getByText("A setting lasts for one run.").waitFor();
  await ask(page, "CREATE TABLE once (n INT); INSERT INTO once VALUES (1) RETURNING n");
  await row(card(page, "Answer"), "1").waitFor();
  assert.equal(await page.getByText("Save as CSV").count(), 0);
});

test("a document that does not exist leaves the toolbar", async () => {
  await visit("documents?document=Washington");
  await page.getByText("No document has the doc_id Washington.").waitFor();
  await page.getByLabel("Find a document").waitFor();
});
