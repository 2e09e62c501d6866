// A proxy between the browser and the server, which delays or loses what a test asks it to.

const { once } = require("node:events");
const http = require("node:http");
const { buffer } = require("node:stream/consumers");
const { pipeline } = require("node:stream/promises");
const { eventually } = require("./patience.cjs");

/** @typedef {{path: string, body: string}} Request */

/** @param {Request} request */
const isWrite = ({ path, body }) =>
  path.startsWith("/tables/")
    ? !path.includes("dry_run")
    : path === "/sql" && /^(UPDATE|INSERT|DELETE|TRAIN|CREATE|CALIBRATE)\b/m.test(JSON.parse(body).sql);

/** @param {string} target The server's address. */
async function startNetwork(target) {
  /** @type {Set<{leg: "request" | "reply", applies: (request: Request) => boolean, pass: () => Promise<unknown>, end: () => void}>} */
  const rules = new Set();
  /** Each request so far, with whether it is still open. @type {(Request & {isOpen: boolean})[]} */
  const requests = [];

  async function forward(incoming, outgoing) {
    const body = await buffer(incoming);
    const request = { path: incoming.url, body: body.toString(), isOpen: true };
    const pass = (leg) =>
      Promise.all([...rules].filter((rule) => rule.leg === leg && rule.applies(request)).map((rule) => rule.pass()));
    const gone = new AbortController();
    requests.push(request);
    outgoing.on("close", () => {
      request.isOpen = false;
      gone.abort();
    });
    await pass("request");
    gone.signal.throwIfAborted();
    const options = { method: incoming.method, headers: incoming.headers, signal: gone.signal, agent: false };
    const sent = http.request(target + request.path, options).on("error", () => outgoing.destroy());
    const [reply] = await once(sent.end(body), "response");
    await pass("reply");
    // As on the server itself, connections are used again. A browser resends a request that fails on such a one.
    await pipeline(reply, outgoing.writeHead(reply.statusCode, { ...reply.headers, connection: "keep-alive" }));
  }

  /** Gives the function that ends the rule. */
  function add(leg, applies, pass, onEnd) {
    const rule = { leg, applies, pass, end: () => rules.delete(rule) && onEnd?.() };
    rules.add(rule);
    return rule.end;
  }

  const proxy = http.createServer((incoming, outgoing) => forward(incoming, outgoing).catch(() => outgoing.destroy()));
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${proxy.address().port}`,
    requests,
    /** Gives the function that lets them pass. It first waits for one, so that no test passes without its delay. */
    delay(leg, applies = isWrite) {
      let [release, held] = [undefined, 0];
      const released = new Promise((resolve) => (release = resolve));
      const end = add(leg, applies, () => ++held && released, release);
      return () => eventually(() => held > 0).then(end);
    },
    lose: (leg, applies = isWrite) => add(leg, applies, () => Promise.reject(new Error("lost"))),
    /** Loses only the first. */
    loseOne(leg, applies = isWrite) {
      const end = add(leg, applies, () => Promise.reject(new Error("lost")).finally(end));
    },
    /** Breaks off every connection. */
    cut: () => proxy.closeAllConnections(),
    reset() {
      rules.forEach((rule) => rule.end());
      requests.length = 0;
    },
    stop: () => proxy.close().closeAllConnections(),
  };
}

module.exports = { isWrite, startNetwork };
