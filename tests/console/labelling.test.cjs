// Finding a document, labelling whole names, undoing, and the three ways to review.

const assert = require("node:assert/strict");
const { beforeEach, test } = require("node:test");
const {
  allEnded,
  ask,
  card,
  clickAgain,
  inspected,
  open,
  press,
  screenshot,
  type,
  useConsole,
} = require("./harness.cjs");

const TOKENS = `
  CREATE TABLE token (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, sent_id BIGINT, string TEXT, file TEXT,
                      label TEXT UNCERTAIN ('O', 'B-PER', 'I-PER', 'B-LOC', 'I-LOC'));
  INSERT INTO token (tok_id, doc_id, sent_id, string, file) VALUES
    (0, 0, 0, 'Ada', 'letter.txt'), (1, 0, 0, 'King', 'letter.txt'), (2, 0, 0, 'left', 'letter.txt'),
    (3, 0, 0, 'San', 'letter.txt'), (4, 0, 0, 'Luis', 'letter.txt'), (5, 0, 0, 'Obispo', 'letter.txt');
  INSERT INTO token (tok_id, doc_id, sent_id, string, file)
  SELECT 10 + n, 1, 1 + n / 7, CASE WHEN n = 1600 THEN 'Obispo' WHEN n % 7 = 6 THEN '.' ELSE 'la' END, 'novel.txt'
  FROM generate_series(0, 1700) s (n);
  INSERT INTO token (tok_id, doc_id, sent_id, string)
  SELECT 2000 + n, 2 + n / 2, 300 + n / 2, ARRAY['Bo', 'ran'][n % 2 + 1] FROM generate_series(0, 19) s (n);
  CREATE FACTOR lower_case AS SELECT 9 FROM token WHERE label = 'O' AND string = lower(string);
  CREATE FACTOR ada AS SELECT 3 FROM token WHERE label = 'B-PER' AND string IN ('Ada', 'Bo') OR label = 'I-PER' AND string = 'King';
  CREATE ASSERTION bio CHECK (NOT EXISTS (
    SELECT 1 FROM token a JOIN token b ON b.tok_id = a.tok_id + 1 AND b.doc_id = a.doc_id
    WHERE b.label LIKE 'I-%' AND substr(a.label, 3) <> substr(b.label, 3)))`;
/** A classifier that is 90% sure of each, and wrong about every fourth. */
const POSTS = `
  CREATE TABLE post AS SELECT n AS id, CASE WHEN n = 7 THEN 1000 ELSE 1 END AS likes FROM generate_series(1, 400) s (n);
  CREATE TABLE guess AS SELECT id, 'calm' AS value, CASE id WHEN 3 THEN 0.5 ELSE 0.9 END AS probability FROM post;
  ALTER TABLE post ADD PRIMARY KEY (id);
  ALTER TABLE post ADD mood TEXT UNCERTAIN ('calm', 'angry');
  CREATE MODEL classifier ON post (mood) USING scores WITH (source = 'guess')`;

const site = useConsole({ setUp: [TOKENS, POSTS] });
const { sql, visit } = site;
let page;

beforeEach(async () => {
  ({ page } = site);
  await sql("UPDATE token SET label = NULL; UPDATE post SET mood = NULL");
});

const token = (string) => page.locator(".token", { hasText: string });

async function labels() {
  await allEnded(page);
  return (await sql("SELECT observed(label) FROM token WHERE doc_id = 0 ORDER BY tok_id")).flat();
}

async function find(text) {
  await page.getByLabel("Find a document").fill(text);
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: `Documents with “${text}”` }).waitFor();
  await page.locator('[aria-busy="false"]').waitFor();
  return page.locator(".listed a").allTextContents();
}

test("a document is found by its name, a word or a phrase, and opens at that word", async () => {
  await visit("documents");
  assert.deepEqual(await find("NOVEL"), ["Document 1 · novel.txt"]);
  assert.deepEqual(await find("san luis"), ["Document 0 · letter.txt"]);
  assert.deepEqual(await find("luis san"), []);
  assert.deepEqual(await find("%' --"), []);
  assert.deepEqual(await find("Obispo"), ["Document 0 · letter.txt", "Document 1 · novel.txt"]);
  await page.getByRole("link", { name: "novel.txt" }).click();
  await inspected(page, "Obispo");
  assert.equal(await page.getByRole("combobox", { name: "Page" }).inputValue(), "2 of 2");
  // Its first page ends with a sentence.
  await page.getByRole("link", { name: "Previous" }).click();
  await inspected(page, "la");
  assert.equal(await page.locator(".token").last().textContent(), ".");
});

test("a whole name is selected, labelled, changed and undone as one", async () => {
  await visit("documents");
  await token("San").click();
  await type(page, "Shift+ArrowRight", "Shift+ArrowRight");
  await inspected(page, "San Luis Obispo");
  await page.locator(".choice", { hasText: "PER" }).click();
  assert.deepEqual(await labels(), [null, null, null, "B-PER", "I-PER", "I-PER"]);
  // One word of it takes the others along, as the assertion demands.
  await token("San").click();
  await type(page, "4");
  assert.deepEqual(await labels(), [null, null, null, "B-LOC", "I-LOC", "I-LOC"]);
  await token("King").click();
  await clickAgain(token("King"));
  await inspected(page, "Ada King");
  await type(page, "2");
  assert.deepEqual(await labels(), ["B-PER", "I-PER", null, "B-LOC", "I-LOC", "I-LOC"]);
  await press(page, "Undo").click();
  await type(page, "Control+z");
  assert.deepEqual(await labels(), [null, null, null, "B-PER", "I-PER", "I-PER"]);
});

test("what is left of a name that is cut stays a name", async () => {
  await sql("UPDATE token SET label = CASE tok_id WHEN 3 THEN 'B-LOC' ELSE 'I-LOC' END WHERE tok_id BETWEEN 3 AND 5");
  await visit("documents");
  await token("Luis").click();
  await type(page, "1");
  assert.deepEqual(await labels(), [null, null, null, "B-LOC", "O", "B-LOC"]);
});

test("the history outlasts a reload, and undoes any of its decisions", async () => {
  await visit("documents");
  await token("Ada").click();
  await type(page, "2", "ArrowRight", "ArrowRight", "1");
  await allEnded(page);
  await page.getByRole("link", { name: "2 decisions" }).click();
  await page.reload();
  await page.locator(".listed").first().waitFor();
  assert.deepEqual(await page.locator(".listed a").allTextContents(), ["left → O", "Ada → B-PER"]);
  await screenshot(page, "history");
  await press(page.locator(".listed", { hasText: "Ada" }), "Undo").click();
  assert.deepEqual(await labels(), [null, null, "O", null, null, null]);
});

test("a queued token opens in its document", async () => {
  await visit("review?table=token&column=label");
  const word = await page.locator(".queued mark").first().textContent();
  await page.getByRole("link", { name: "Open in its document" }).click();
  await page.getByRole("heading", { name: "Document 0 · letter.txt" }).waitFor();
  await inspected(page, word);
});

test("review by a query puts first what its answer hangs on, and entropy what is in doubt", async () => {
  await visit("review?table=post&column=mood");
  await inspected(page, "3");
  await open(page, "Query");
  await ask(page, "SELECT estimate(sum(likes)) AS likes FROM post WHERE mood = 'angry'");
  await card(page, "Answer").getByText("its error is only assumed").waitFor();
  await page.getByRole("link", { name: "Review what it hangs on" }).click();
  await inspected(page, "7");
  const answer = card(page, "The answer to narrow");
  assert.ok((await interval(answer)).width > 900);
  await type(page, "1");
  await answer.getByText(/^was /).waitFor();
  assert.ok((await interval(answer)).width < 400);
  await screenshot(page, "review-query");
});

test("a link cannot make the watched query write", async () => {
  await visit(`review?table=post&column=mood&mode=audit&query=${encodeURIComponent("DELETE FROM guess")}`);
  await page.getByText("Only a query can be watched").waitFor();
  assert.deepEqual(await sql("SELECT count(*) FROM guess"), [[400]]);
});

/** The estimate in the last row. */
async function interval(answer) {
  await answer.locator(".range").last().waitFor();
  const [low, high] = (await answer.getByRole("row").last().locator(".number").allTextContents()).slice(-2).map(Number);
  return { low, high, width: high - low };
}

test("an audit of rows is labelled in its order, and its calibration moves the interval to the truth", async () => {
  const query = "SELECT estimate(count(*)) AS angry FROM post WHERE mood = 'angry'";
  const sample = (await sql("SELECT id FROM audit('post', 200)")).flat();
  await visit(`review?table=post&column=mood&mode=audit&query=${encodeURIComponent(query)}`);
  const answer = card(page, "The answer to narrow");
  const assumed = await interval(answer);
  for (const id of sample.slice(0, 4)) {
    await inspected(page, String(id));
    await type(page, id % 4 === 0 ? "2" : "1");
  }
  await page.getByText("4 of 200 rows labelled").waitFor();
  assert.ok(await press(page, "Calibrate").isDisabled());

  // The rows after a gap are left out, since what is skipped is not random.
  const rest = sample.slice(5).filter((_, index) => index !== 145);
  await sql(`UPDATE post SET mood = CASE id % 4 WHEN 0 THEN 'angry' ELSE 'calm' END WHERE id IN (${rest})`);
  await inspected(page, String(sample[4]));
  await type(page, sample[4] % 4 === 0 ? "2" : "1");
  await page.locator(".definition", { hasText: "audit('post', 150)" }).waitFor();
  await press(page, "Calibrate").click();
  await answer.getByText("as a labelled random sample showed it").waitFor();
  const { low, high, width } = await interval(answer);
  assert.ok(low <= 100 && 100 <= high && width < assumed.width / 2, `${low} to ${high}, from ${assumed.width} wide`);
  await screenshot(page, "audit");
});

test("an audit of documents leads to each, whose other labels are accepted at once", async () => {
  await sql("DELETE FROM token WHERE doc_id < 2");
  await visit("review?table=token&column=label&mode=audit");
  for (let place = 0; place < 5; place++) {
    await page.getByText(`${place} of 10 documents labelled`).waitFor();
    await page.locator(".listed a").nth(place).click();
    await press(page, "Accept the other 2 labels").click();
    await page.getByRole("link", { name: "Back to the audit" }).click();
  }
  await press(page, "Calibrate").click();
  await page.getByText("Calibrated on 5 documents.").waitFor();
  const accepted =
    "SELECT string, observed(label), count(*) FROM token WHERE observed(label) IS NOT NULL GROUP BY 1, 2 ORDER BY 1";
  assert.deepEqual((await sql(accepted)).map(String), ["Bo,B-PER,5", "ran,O,5"]);
});
