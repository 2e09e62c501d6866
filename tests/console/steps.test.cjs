// From a file to an answer, with no SQL typed.

const assert = require("node:assert/strict");
const { readFile } = require("node:fs/promises");
const { beforeEach, test } = require("node:test");
const { allEnded, card, chooseFile, open, press, row, saved, screenshot, type, useConsole } = require("./harness.cjs");

const CUSTOMERS = `Name,Born,City
Margaret Okafor,1961-03-14,Leeds
Margret Okafor,1961-03-14,Leeds
"OKAFOR, Margaret",1961-03-14,
Priya Raman,1975-07-30,Bath
Wei Zhang,1992-01-19,Hull
Idris Mahmoud,1969-12-05,York
Colm Fitzgerald,1983-08-17,Truro
Sofia Petrescu,NA,Bath
Ben Achterberg,1996-06-01,Hull
`;

const site = useConsole({});
const { sql, visit } = site;
let page;

beforeEach(() => ({ page } = site));

const lines = (count, line) => Array.from({ length: count }, (_, index) => `${line(index)}\n`).join("");

async function preview(file, content) {
  await visit("load");
  await chooseFile(page, `${site.folder}/${file}`, content);
  await press(page, "Preview").click();
}

async function load(file, content) {
  await preview(file, content);
  await press(page, "Load").click();
  await page.getByRole("link", { name: "Make a model of it" }).click();
  await page.getByLabel("Find").waitFor();
}

/** Presses a step's button, and checks that what it sends is the SQL that it shows. */
async function step(title, verb, expected, outcome) {
  const shown = await card(page, title).locator(".definition", { hasText: expected }).textContent();
  await press(page, verb).click();
  await card(page, title).getByText(outcome).waitFor();
  assert.ok(site.network.requests.some(({ path, body }) => path === "/sql" && JSON.parse(body).sql === shown));
}

const create = (expected) => step("Make a model", "Create", expected, "Created");
const train = (expected) => step("Train", "Train", expected, "Trained.");

test("a preview says what a load would decide, and stores nothing", async () => {
  await preview("trial.csv", CUSTOMERS);
  await page.getByText("Would load 9 rows into trial. The table is new.").waitFor();
  await page.getByText('column "born": read as NULL: "NA" (1)').waitFor();
  await page.getByText("name text, born date, city text").waitFor();
  await screenshot(page, "load");
  assert.deepEqual(await sql("SELECT count(*) FROM information_schema.tables WHERE table_name = 'trial'"), [[0]]);
});

test("the advice of a refusal can be followed on the page", async () => {
  await preview("latin.csv", Buffer.from("n,name\n1,Tomás\n", "latin1"));
  await page
    .getByRole("alert")
    .getByText(/encoding/)
    .waitFor();
  await page.getByLabel("Encoding").fill("windows-1252");
  await press(page, "Preview").click();
  await press(page, "Load").click();
  await allEnded(page);
  assert.deepEqual(await sql("SELECT name FROM latin"), [["Tomás"]]);
});

test("a workbook names its sheets, and the chosen one is loaded", async () => {
  await preview("book.xlsx", await readFile(`${__dirname}/two-sheets.xlsx`));
  await page.getByRole("alert").getByText('"Shops", "Q1 sales"').waitFor();
  await page.getByLabel("Sheet").fill("Q1 sales");
  await press(page, "Preview").click();
  await press(page, "Load").click();
  await allEnded(page);
  assert.deepEqual(await sql("SELECT ware, sold FROM book ORDER BY sold"), [
    ["kite", 12],
    ["top", 30],
  ]);
});

test("duplicates are found, a wrong merge is split, and one row for each entity is saved", async () => {
  await load("customer.csv", CUSTOMERS);
  assert.ok(await press(page, "Create").isDisabled());
  await page.getByLabel("Key").selectOption("a new row number");
  for (const column of ["name", "born", "city"]) await page.getByRole("checkbox", { name: column }).check();
  await screenshot(page, "models");
  await create("compare = 'name, born, city'");
  await train("TRAIN MODEL customer_duplicates");
  await card(page, "Train").getByRole("link", { name: "results" }).click();
  await card(page, "Answer").getByText("7 rows").waitFor();
  assert.equal((await saved(site)).trim().split("\n").length, 1 + 7);

  await open(page, "Clusters");
  const cluster = card(page, "Largest clusters");
  await cluster.getByRole("columnheader", { name: "born" }).waitFor();
  await cluster.getByLabel("Row 3").check();
  await screenshot(page, "clusters");
  await press(cluster, "Split off the ticked rows").click();
  await cluster.getByText(/^2 rows/).waitFor();
  await page.getByRole("link", { name: "Show verdicts" }).click();
  await card(page, "Verdicts").locator(".cluster").nth(1).waitFor();
  await press(page, "Undo").click();
  await cluster.getByText(/^3 rows/).waitFor();
  assert.deepEqual(await sql("SELECT * FROM customer_duplicates_verdicts"), []);
});

test("names are learned from a labelled file, and counted", async () => {
  const sentence = (n) => `${["Ada", "Bo", "Cy"][n % 3]} B-PER\nleft O\n${["Oslo", "Lima"][n % 2]} B-LOC\n. O\n`;
  await load("news.conll", lines(12, sentence));
  await create("USING named_entities");
  await train("TRAIN news SET label = truth");
  await card(page, "Train").getByRole("link", { name: "results" }).click();
  await row(card(page, "Answer"), "PER").locator(".range").waitFor();
  await card(page, "Answer").getByText("held-out training labels").waitFor();
  await page.getByLabel("Show").selectOption("Each name that is more likely than not");
  await card(page, "Answer").getByText("24 rows").waitFor();
  await screenshot(page, "results");
});

test("a column of text is labelled and learned from, and its names are counted as entities", async () => {
  const texts = [
    "Ada Byron spoke of it at length and then Byron left",
    "we heard that Ada Byron and Tom Byron met before Byron left",
    "on that day Tom Byron spoke of it at length",
  ];
  await load("story.csv", `id,paper,body\n${lines(3, (n) => `${n},${n < 2 ? "Post" : "Star"},${texts[n]}`)}`);
  await page.locator(".definition", { hasText: "ON story (body) USING named_entities" }).waitFor();
  await page.getByLabel("Find").selectOption("Names in a text, that you will label yourself");
  await page.getByLabel("Kinds").fill("PER");
  await create("USING tokens");
  await card(page, "Make a model").getByRole("link", { name: "documents" }).click();
  await page.locator(".token", { hasText: "Ada" }).click();
  await type(page, "Shift+ArrowRight", "2");
  await allEnded(page);
  await sql(`UPDATE story_tokens SET label = CASE WHEN string = lower(string) THEN 'O' WHEN tok_id IN (
               SELECT tok_id + 1 FROM story_tokens WHERE string IN ('Ada', 'Tom')) THEN 'I-PER' ELSE 'B-PER' END
             WHERE observed(label) IS NULL`);

  await visit("models?table=story_tokens");
  await create("USING named_entities");
  await train("TRAIN story_tokens SET label = observed(label)");
  await create("USING entities");
  await card(page, "Make a model").getByRole("link", { name: "results" }).click();
  await row(card(page, "Answer"), "Ada Byron").waitFor();
  await page.getByLabel("By").selectOption("story.paper");
  await row(card(page, "Answer"), "Star", "Tom Byron", "1").waitFor();

  await visit("clusters?table=story_entities_groups&column=entity");
  const pair = card(page, "Doubtful pairs").locator(".cluster", {
    has: page.getByRole("cell", { name: "Tom Byron", exact: true }),
  });
  await press(pair, "Same").click();
  await allEnded(page);
  await page.getByRole("link", { name: "Export one row for each entity" }).click();
  await row(card(page, "Answer"), "Tom Byron", "3").waitFor();
  await row(card(page, "Answer"), "Ada Byron", "3").waitFor();
  const models = `SELECT m.model_name, m.model_kind, m.model_name = c.model_name FROM information_schema.models m
                  JOIN information_schema.columns c USING (table_name, column_name) WHERE table_name = 'story_tokens' ORDER BY 1`;
  assert.deepEqual((await sql(models)).map(String), [
    "story_entities,entities,false",
    "story_tokens_ner,named_entities,true",
  ]);
});

test("a classifier's scores become a model, which is dropped only once that is confirmed", async () => {
  await load("guess.csv", `id,aisle,score\n${lines(6, (n) => `${n},${n < 4 ? "toy" : "tool"},0.75`)}`);
  await load("ware.csv", `id,shop\n${lines(6, (n) => `${n},${n % 2 ? "north" : "south"}`)}`);
  await page.getByLabel("Find").selectOption("Your classifier's scores in guess");
  await create("USING scores");
  await card(page, "Make a model").getByRole("link", { name: "results" }).click();
  await page.getByLabel("By").selectOption("shop");
  await row(card(page, "Answer"), "north", "toy", "1.75").waitFor();

  await open(page, "Models");
  await card(page, "Drop a model").getByLabel("Model").selectOption("ware_classifier");
  await press(page, "Drop").click();
  await page.getByText("cannot be undone").waitFor();
  await sql("SHOW CREATE MODEL ware_classifier");
  await press(page, "Drop it").click();
  await page.getByText("Dropped ware_classifier.").waitFor();
});

test("a relation is found, read and named, and keeps its name through training", async () => {
  const [heads, tails, verbs] = [
    ["<b>Ada", "Acme"],
    ["Bell", "Oslo"],
    ["works for", "is based in", "joined", "moved to"],
  ];
  const pair = (n) => `${n},${heads[n % 2]}${n % 10},${tails[n % 2]}${n % 7},Now,${verbs[n % 4]},.`;
  await load("pair.csv", `id,head,tail,prefix,infix,suffix\n${lines(100, pair)}`);
  await page.getByLabel("Relations", { exact: true }).click();
  await type(page, "Control+a", "2");
  await page.getByLabel("Encoder").selectOption("pcnn, from scratch");
  await create("USING relations");
  await open(page, "Relations");
  await page.getByRole("link", { name: "Train it" }).click();
  await page.getByLabel("Learn").selectOption("pair_links, without labels");
  await page.getByLabel("Epochs").fill("150");
  await train("TRAIN MODEL pair_links WITH (epochs = 150)");

  await open(page, "Relations");
  const work = page.locator(".card", { hasText: "HEAD works for TAIL" });
  await work.getByText("50 rows").waitFor();
  assert.equal(await work.getByText(/^<b>Ada\d → Bell\d$/).count(), 5);
  await work.getByRole("textbox").fill("someone's job");
  await press(work, "Name it").click();
  await allEnded(page);
  await screenshot(page, "relations");
  await sql("TRAIN MODEL pair_links WITH (seed = 1, epochs = 150)");
  await page.reload();
  await work.getByRole("heading", { name: "someone's job" }).waitFor();
  await work.getByRole("link", { name: "Sentences" }).click();
  await page
    .getByText(/^Now <b>Ada\d joined Bell\d \./)
    .first()
    .waitFor();
});
