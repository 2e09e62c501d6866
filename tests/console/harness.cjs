// A server and a browser for the console's tests.

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { createInterface } = require("node:readline");
const { chromium } = require("playwright-core");

/**
 * Starts the binary on free ports, with this command.
 * @returns {Promise<{url: string, sql: (text: string) => Promise<any[][]>, stop: () => Promise<unknown>}>}
 */
async function startServer(command, passwords = {}) {
  const ports = ["--http", "127.0.0.1:0", "--pg", "127.0.0.1:0"];
  const env = { ...process.env, ...passwords };
  const server = spawn(process.env.MARGINALIA, [...command, ...ports], { env, stdio: ["ignore", "pipe", "inherit"] });
  const stop = () => server.kill() && once(server, "exit");
  const headers = passwords.MARGINALIA_PASSWORD && { Authorization: `Bearer ${passwords.MARGINALIA_PASSWORD}` };
  for await (const line of createInterface({ input: server.stdout })) {
    const [url] = /http:\/\/[\d.]+:\d+/.exec(line) ?? [];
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

const startBrowser = () =>
  chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });

/** @type {(page: import("playwright-core").Page, name: string) => Promise<unknown>} */
const screenshot = async (page, name) =>
  process.env.SCREENSHOTS &&
  page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, animations: "disabled" });

/** A window in a profile of its own. Its scripts' errors and breaches of policy go to `faults`. */
async function newPage(browser, faults, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 860 }, ...options });
  page.setDefaultTimeout(20_000);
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

module.exports = { ask, card, inspected, newPage, open, row, screenshot, startBrowser, startServer };
