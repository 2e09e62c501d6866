// Uses every page of the console as a person would. The tests share one demo, and run in order.

const assert = require("node:assert/strict");
const { readFile } = require("node:fs/promises");
const { after, afterEach, before, test } = require("node:test");
const { screenshot, startBrowser, startDemo } = require("./harness.cjs");

let demo, browser, page;
const faults = [];

before(async () => {
  [demo, browser] = [await startDemo(), await startBrowser()];
  page = await browser.newPage({ viewport: { width: 1280, height: 860 } });
  page.setDefaultTimeout(20_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
  await page.goto(demo.url);
});

afterEach(() => assert.deepEqual(faults.splice(0), []));

after(() => Promise.all([browser?.close(), demo?.stop()]));

async function sql(text) {
  const response = await fetch(`${demo.url}/sql`, { method: "POST", body: text });
  const answer = await response.json();
  assert.ok(response.ok, JSON.stringify(answer));
  return answer.rows;
}

async function open(title) {
  await page.getByRole("link", { name: title, exact: true }).click();
  await page.getByRole("heading", { name: title, level: 1 }).waitFor();
}

async function ask(text) {
  await page.getByRole("textbox", { name: "SQL" }).fill(text);
  await page.keyboard.press("Control+Enter");
}

const card = (title) => page.locator(".card", { has: page.getByRole("heading", { name: title, exact: true }) });
const inspected = (title) =>
  page.locator('.inspector[aria-busy="false"]').getByRole("heading", { name: title, exact: true }).waitFor();
const row = (scope, ...cells) =>
  cells.reduce(
    (rows, name) => rows.filter({ has: page.getByRole("cell", { name, exact: true }) }),
    scope.getByRole("row"),
  );

test("an answer shows as bars with whiskers, and a count as a histogram", async () => {
  await ask(
    "SELECT string, probability, std_error\nFROM token\nWHERE label = 'PER' AND doc_id = 0 AND probability > 0.02",
  );
  await row(card("Answer"), "Madsen").locator(".whisker").waitFor();
  await card("Answer").getByText("Converged").waitFor();
  await screenshot(page, "query");
  await page.getByRole("button", { name: "How many?" }).click();
  await page.getByRole("img", { name: /Distribution of count/ }).waitFor();
  await screenshot(page, "histogram");
});

test("every example runs", async () => {
  for (const example of await page.locator(".example").all()) {
    await example.click();
    await page.locator('.output[aria-busy="false"]').waitFor();
    assert.deepEqual(await page.getByRole("alert").allTextContents(), []);
  }
});

test("a mistake is named, and long integers keep their digits", async () => {
  await ask("SELECT strnig FROM token");
  await page.getByRole("alert").getByText("strnig").first().waitFor();
  await screenshot(page, "mistake");
  await ask("SELECT 9007199254740993 AS n, '=1+1' AS formula");
  await row(card("Answer"), "9007199254740993").waitFor();
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Save as CSV").click()]);
  assert.match(await readFile(await download.path(), "utf8"), /9007199254740993,"?'=1\+1/);
});

test("a live view moves when evidence arrives", async () => {
  await open("Live views");
  await page.getByText("Converged").nth(3).waitFor();
  assert.equal(await row(card("near_washington"), "bid", /100%/).count(), 0);
  await screenshot(page, "views");
  await sql(
    "UPDATE token SET label = 'PER' WHERE doc_id = 0 AND string = 'bid'; UPDATE token SET label = 'LOC' WHERE tok_id = 0",
  );
  await row(card("near_washington"), "bid", /100%/).waitFor();
  await sql("UPDATE token SET label = NULL WHERE doc_id = 0");
  await row(card("near_washington"), "bid", /100%/).waitFor({ state: "detached" });
});

test("correcting a label changes the answer, and withdrawing it changes it back", async () => {
  await open("Documents");
  await page
    .getByRole("button", { name: /^Washington/ })
    .first()
    .click();
  await inspected("Washington");
  await page.getByRole("rowheader", { name: "skip_edge" }).waitFor();
  const names = card("Names in this text");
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
  await inspected("weighs");
});

test("the queue is worked by keyboard, in the dark", async () => {
  await page.getByRole("button", { name: "Dark theme" }).click();
  await open("Review");
  await inspected(await page.locator(".queued mark").first().textContent());
  await page.keyboard.press("ArrowDown");
  const second = await page.locator(".queued mark").nth(1).textContent();
  await inspected(second);
  await screenshot(page, "review");
  await Promise.all([
    page.waitForResponse((it) => it.request().postData()?.includes("UPDATE")),
    page.keyboard.press("3"),
  ]);
  const corrected = "SELECT string, observed(label) FROM token WHERE observed(label) IS NOT NULL";
  assert.deepEqual(await sql(corrected), [[second, "ORG"]]);
  await page.getByRole("button", { name: "Light theme" }).click();
});

test("an uploaded token <script> is shown as typed", async () => {
  const tokens = ["<script>", "alert(1)", "</script>", "<img/src/onerror=alert(2)>"];
  await open("Load and train");
  const buffer = Buffer.from(tokens.map((token) => `${token}\t_\n`).join(""));
  await page.locator("input[type=file]").setInputFiles({ name: "late-edition.conll", mimeType: "text/plain", buffer });
  await page.getByLabel("Table").fill("token");
  await page.getByRole("button", { name: "Load", exact: true }).click();
  await page.getByText("Loaded 4 rows into token.").waitFor();
  await screenshot(page, "load");

  const [[last]] = await sql("SELECT max(doc_id) FROM token");
  await page.goto(`${demo.url}/#documents?document=${last}`);
  await page.getByRole("button", { name: /^<script>/ }).click();
  await inspected("<script>");
  assert.deepEqual(await page.locator(".token").allTextContents(), tokens);
  await open("Query");
  await ask("SELECT string FROM token WHERE string = '<script>'");
  await row(card("Answer"), "<script>").waitFor();
});

test("any table can be reviewed, whatever its names and key", async () => {
  const table = `"it's <b>""odd"""`;
  await sql(`CREATE TABLE ${table} ("select" TEXT, n BIGINT, "Is It?" BOOLEAN UNCERTAIN, PRIMARY KEY ("select", n));
             INSERT INTO ${table} VALUES ('o''clock', 9007199254740993, NULL)`);
  await open("Review");
  await page.getByLabel("Column").selectOption(`it's <b>"odd".Is It?`);
  await inspected("o'clock, 9007199254740993");
  await page.locator(".choice", { hasText: "true" }).click();
  await page.getByText("No cell is in doubt.").waitFor();
  assert.deepEqual(await sql(`SELECT observed("Is It?") FROM ${table}`), [[true]]);
});

test("a doubtful pair is settled with a button", async () => {
  await sql(await readFile(`${__dirname}/../../examples/customers.sql`, "utf8"));
  await open("Clusters");
  await card("Largest clusters").getByRole("cell", { name: "Margaret Okafor" }).first().waitFor();
  const pair = card("Doubtful pairs").locator(".cluster").first();
  const keys = [await pair.locator("td").first().textContent(), await pair.locator("tr + tr td").first().textContent()];
  await screenshot(page, "clusters");
  await Promise.all([
    page.waitForResponse((it) => it.request().postData()?.includes("INSERT")),
    pair.getByRole("button", { name: "Different" }).click(),
  ]);
  assert.deepEqual((await sql("SELECT * FROM people_verdicts")).at(-1), [...keys.map(Number), false]);
});

test("discovered relations show their sizes, phrases and examples", async () => {
  await sql(`CREATE TABLE pair AS
             SELECT n AS id, ARRAY['<b>Ada', 'Acme'][n % 2 + 1] || n % 10 AS head, ARRAY['Bell', 'Oslo'][n % 2 + 1] || n % 7 AS tail,
                    '' AS prefix, ARRAY['works for', 'is based in', 'joined', 'moved to'][n % 4 + 1] AS infix, '.' AS suffix
             FROM generate_series(1, 100) AS s (n);
             ALTER TABLE pair ADD PRIMARY KEY (id);
             CREATE MODEL links ON pair (relation) USING relations WITH (encoder = 'pcnn', relations = 2, epochs = 150)`);
  await open("Relations");
  await page.getByRole("alert").getByText("Run TRAIN MODEL links.").waitFor();
  await sql("TRAIN MODEL links");
  await page.reload();
  const work = page.locator(".card", { hasText: "HEAD works for TAIL" });
  await work.getByText("50 rows").waitFor();
  await work.getByText("HEAD joined TAIL").waitFor();
  assert.equal(await work.getByText(/^<b>Ada\d → Bell\d$/).count(), 5);
  await screenshot(page, "relations");
});
