// The owner, the reader and a stranger, with and without TLS.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { test } = require("node:test");
const { ask, card, chooseFile, open, press, row, startServer, useConsole } = require("./harness.cjs");

const passwords = { MARGINALIA_PASSWORD: "owner's secret", MARGINALIA_READER_PASSWORD: "reader's secret" };
const OWNER = { httpCredentials: { username: "owner", password: passwords.MARGINALIA_PASSWORD } };
const READER = { httpCredentials: { username: "reader", password: passwords.MARGINALIA_READER_PASSWORD } };
const PLACES = `
  CREATE TABLE word (string TEXT PRIMARY KEY, label TEXT UNCERTAIN ('O', 'LOC'));
  INSERT INTO word (string) VALUES ('Oslo');
  CREATE MATERIALIZED VIEW places AS SELECT string FROM word WHERE label = 'LOC'`;

const site = useConsole({ passwords, setUp: [PLACES] });

test("the reader is offered only what it may do", async () => {
  const page = await site.newPage(READER);
  await site.visit("views", page);
  await row(card(page, "places"), "Oslo").waitFor();
  assert.deepEqual(await page.locator("nav a").allTextContents(), ["Query", "Live views"]);
  await site.visit("load", page);
  await page.getByRole("heading", { name: "Query", level: 1 }).waitFor();
  assert.deepEqual(await page.locator(".schema summary span").allTextContents(), ["places"]);
  await press(page, "Rows of places").click();
  await row(card(page, "Answer"), "Oslo").waitFor();
  await ask(page, "UPDATE word SET label = 'O'");
  await page.getByRole("alert").getByText("42501").waitFor();
});

test("a browser that is refused is told so in words, and a program in JSON", async () => {
  const refusal = (Accept) => fetch(site.server.url, { headers: { Accept } });
  const [page, program] = [await refusal("text/html,*/*"), await refusal("*/*")];
  assert.deepEqual([page.status, page.headers.get("Content-Type")], [401, "text/plain; charset=utf-8"]);
  assert.match(await page.text(), /needs a password\.\s+Reload this page to log in/);
  assert.equal((await program.json()).error.code, "28P01");
});

test("over TLS the owner logs in, writes and loads, and the reader sees that live", async (context) => {
  const [certificate, key] = [`${site.folder}/certificate.pem`, `${site.folder}/key.pem`];
  const request = [
    "req",
    "-x509",
    "-newkey",
    "rsa:2048",
    "-nodes",
    "-subj",
    "/CN=test",
    "-addext",
    "basicConstraints=CA:FALSE",
  ];
  execFileSync("openssl", [...request, "-out", certificate, "-keyout", key], { stdio: "ignore" });
  const options = ["--data", `${site.folder}/private`, "--tls-cert", certificate, "--tls-key", key];
  const server = await startServer(["serve", ...options], passwords);
  context.after(server.stop);
  assert.match(server.url, /^https:/);

  const owner = await site.newPage({ ...OWNER, ignoreHTTPSErrors: true });
  await owner.goto(server.url);
  await ask(owner, PLACES.trim());
  await owner.getByText("3 statements ran.").waitFor();
  const reader = await site.newPage({ ...READER, ignoreHTTPSErrors: true });
  await reader.goto(`${server.url}/#views`);
  await row(card(reader, "places"), "Oslo").waitFor();

  await open(owner, "Load");
  await chooseFile(owner, `${site.folder}/word.csv`, "string,label\nBergen,LOC\n");
  await press(owner, "Preview").click();
  await press(owner, "Load").click();
  await row(card(reader, "places"), "Bergen", /100%/).waitFor();
});
