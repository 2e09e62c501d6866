// A shared worker that holds the one stream of live views for all the windows of a browser, which has only six
// connections to a server. A window sends the stream's address to join, and null to leave.

const RETRY_MILLISECONDS = 2000;

const windows = new Set();
/** The last list of views, and each one's last event, for a window that joins late. */
let [list, latest] = [undefined, new Map()];
let source, retry;

function relay({ type, data }) {
  if (type === "views") {
    const [before, now] = [list?.data ?? "[]", data].map((json) => JSON.parse(json));
    const isKept = (old) => now.some(({ view, definition }) => view === old.view && definition === old.definition);
    before.filter((old) => !isKept(old)).forEach(({ view }) => latest.delete(view));
    list = { type, data };
  } else latest.set(JSON.parse(data).view, { type, data });
  windows.forEach((port) => port.postMessage({ type, data }));
}

function close() {
  source?.close();
  clearTimeout(retry);
  [source, list, latest] = [undefined, undefined, new Map()];
}

function open(address) {
  close();
  source = new EventSource(address);
  ["views", "answer", "failure"].forEach((type) => source.addEventListener(type, relay));
  // By itself, it would not try again after an error status.
  source.onerror = () => {
    close();
    retry = setTimeout(() => open(address), RETRY_MILLISECONDS);
    windows.forEach((port) => port.postMessage({ type: "lost" }));
  };
}

self.onconnect = ({ ports: [port] }) => {
  port.onmessage = ({ data: address }) => {
    if (address) windows.add(port);
    else windows.delete(port);
    if (windows.size === 0) close();
    else if (address && !source) open(address);
    else if (address && list) [list, ...latest.values()].forEach((event) => port.postMessage(event));
  };
};
