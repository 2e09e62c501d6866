// A server and a browser for the console's tests.

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { readdirSync, readFileSync, statSync } = require("node:fs");
const { mkdtemp, readFile, rm, writeFile } = require("node:fs/promises");
const { tmpdir } = require("node:os");
const { createInterface } = require("node:readline");
const { after, afterEach, before, beforeEach } = require("node:test");
const { chromium, firefox } = require("playwright-core");
const { startNetwork } = require("./network.cjs");
const { eventually, PATIENCE_MILLISECONDS } = require("./patience.cjs");

const { BROWSER } = process.env;
const isFirefox = /firefox/i.test(BROWSER);

/**
 * Starts the binary on free ports, with this command.
 * @returns {Promise<{url: string, sql: (text: string) => Promise<any[][]>, stop: () => Promise<unknown>}>}
 */
async function startServer(command, passwords = {}) {
  const ports = ["--http", "127.0.0.1:0", "--pg", "127.0.0.1:0"];
  const env = { MARGINALIA_LOG: "warn", ...process.env, ...passwords };
  const server = spawn(process.env.MARGINALIA, [...command, ...ports], { env, stdio: ["ignore", "pipe", "inherit"] });
  const stop = () => server.kill() && once(server, "exit");
  const headers = passwords.MARGINALIA_PASSWORD && { Authorization: `Bearer ${passwords.MARGINALIA_PASSWORD}` };
  for await (const line of createInterface({ input: server.stdout })) {
    const [url] = /https?:\/\/[\d.]+:\d+/.exec(line) ?? [];
    if (!url) continue;
    async function sql(text) {
      const response = await fetch(`${url}/sql`, { method: "POST", body: text, headers });
      const answer = await response.json();
      assert.ok(response.ok, JSON.stringify(answer));
      return answer.rows;
    }
    return { url, sql, stop };
  }
  throw new Error("the server stopped before it printed its address");
}

/** A stock Firefox is driven over WebDriver BiDi, which that channel selects. */
const startBrowser = (downloadsPath) =>
  isFirefox
    ? firefox.launch({ executablePath: BROWSER, downloadsPath, channel: "moz-firefox" })
    : chromium.launch({ executablePath: BROWSER, downloadsPath, args: ["--disable-gpu", "--disable-quic"] });

/** @type {(page: import("playwright-core").Page, name: string) => Promise<unknown>} */
const screenshot = async (page, name) =>
  process.env.SCREENSHOTS &&
  page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, animations: "disabled" });

/** A window in a profile of its own. Its scripts' errors and breaches of policy go to `faults`. */
async function newPage(browser, faults, options = {}) {
  const profile = await browser.newContext({ viewport: { width: 1280, height: 860 }, ...options });
  profile.setDefaultTimeout(PATIENCE_MILLISECONDS);
  const page = await profile.newPage();
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.type()}`) && dialog.dismiss());
  page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
  return page;
}

async function open(page, title) {
  await page.getByRole("link", { name: title, exact: true }).click();
  await page.getByRole("heading", { name: title, level: 1 }).waitFor();
}

async function ask(page, text) {
  await page.getByRole("textbox", { name: "SQL" }).fill(text);
  await page.keyboard.press("Control+Enter");
}

const card = (page, title) => page.locator(".card", { has: page.getByRole("heading", { name: title, exact: true }) });

const inspected = (page, title) =>
  page.locator('.inspector[aria-busy="false"]').getByRole("heading", { name: title, exact: true }).waitFor();

const row = (scope, ...cells) =>
  cells.reduce(
    (rows, name) => rows.filter({ has: scope.page().getByRole("cell", { name, exact: true }) }),
    scope.getByRole("row"),
  );

const press = (scope, name) => scope.getByRole("button", { name, exact: true });

/** The second click of a double click, on the element under the pointer. Firefox's driver counts no clicks. */
async function clickAgain(element) {
  if (isFirefox) return element.dispatchEvent("click", { detail: 2 });
  await element.page().mouse.down({ clickCount: 2 });
  await element.page().mouse.up({ clickCount: 2 });
}

/** Waits until no write is pending. */
const allEnded = (page) => page.locator("#unsaved .task").last().waitFor({ state: "detached" });

async function type(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

/** The file that "Save as" gives. Firefox's driver tells of no download, so its folder is watched. */
async function savedAs({ page, downloads }, format) {
  const earlier = readdirSync(downloads);
  const isWhole = (name) =>
    !/\.(part|crdownload)$/.test(name) && statSync(`${downloads}/${name}`, { throwIfNoEntry: false })?.size > 0;
  const added = () => readdirSync(downloads).find((name) => !earlier.includes(name) && isWhole(name));
  await press(page, `Save as ${format}`).click();
  await eventually(added);
  return readFile(`${downloads}/${added()}`);
}

const saved = async (site) => String(await savedAs(site, "CSV"));

/** Chooses a file of this content on the page Load. */
async function chooseFile(page, path, content) {
  await writeFile(path, content);
  await page.locator("input[type=file]").setInputFiles(path);
}

/**
 * Gives the tests of a file one browser, one folder and one server, behind a `network` that they can disturb. Each test
 * has a `page` in a profile of its own, and fails if a script does.
 * @param {{command?: string, passwords?: object, setUp?: string[]}} options `setUp` is SQL.
 */
function useConsole({ command = "serve", passwords, setUp = [] }) {
  const site = { faults: [] };
  before(async () => {
    site.folder = await mkdtemp(`${tmpdir()}/console-`);
    site.downloads = await mkdtemp(`${site.folder}/downloads-`);
    site.server = await startServer(
      command === "serve" ? [command, "--data", `${site.folder}/data`] : [command],
      passwords,
    );
    [site.network, site.browser] = [await startNetwork(site.server.url), await startBrowser(site.downloads)];
    for (const script of setUp) await site.server.sql(script);
  });
  beforeEach(async () => (site.page = await site.newPage()));
  afterEach(async () => {
    site.network.reset();
    await Promise.all(site.browser.contexts().map((context) => context.close()));
    assert.deepEqual(site.faults.splice(0), []);
  });
  after(async () => {
    await Promise.all([site.browser?.close(), site.network?.stop(), site.server?.stop()]);
    await rm(site.folder, { recursive: true });
  });
  return Object.assign(site, {
    newPage: (options) => newPage(site.browser, site.faults, options),
    sql: (text) => site.server.sql(text),
    visit: (address, page = site.page) => page.goto(`${site.network.url}/#${address}`),
  });
}

/** @param {string} name Of a script in `examples`. */
const example = (name) => readFileSync(`${__dirname}/../../examples/${name}`, "utf8");

module.exports = {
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
  row,
  saved,
  savedAs,
  screenshot,
  startServer,
  type,
  useConsole,
};
