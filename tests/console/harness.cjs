// A server and a browser for the console's tests.

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { createInterface } = require("node:readline");
const { chromium } = require("playwright-core");

/** Starts `marginalia demo` on free ports. @returns {Promise<{url: string, stop: () => Promise<unknown>}>} */
async function startDemo() {
  const ports = ["--http", "127.0.0.1:0", "--pg", "127.0.0.1:0"];
  const server = spawn(process.env.MARGINALIA, ["demo", ...ports], { stdio: ["ignore", "pipe", "inherit"] });
  const stop = () => server.kill() && once(server, "exit");
  for await (const line of createInterface({ input: server.stdout })) {
    const [url] = /http:\/\/[\d.]+:\d+/.exec(line) ?? [];
    if (url) return { url, stop };
  }
  throw new Error("the demo stopped before it printed its address");
}

const startBrowser = () =>
  chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });

/** @type {(page: import("playwright-core").Page, name: string) => Promise<unknown>} */
const screenshot = async (page, name) =>
  process.env.SCREENSHOTS &&
  page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, animations: "disabled" });

module.exports = { screenshot, startBrowser, startDemo };
