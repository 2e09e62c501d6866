// Shows the page that the address names.

import { isReader, readCatalog } from "./catalog.js";
import { button, element, fill } from "./dom.js";
import { clustersPage } from "./pages/clusters.js";
import { documentsPage } from "./pages/documents.js";
import { historyPage } from "./pages/history.js";
import { loadPage } from "./pages/load.js";
import { modelsPage } from "./pages/models.js";
import { queryPage } from "./pages/query.js";
import { relationsPage } from "./pages/relations.js";
import { resultsPage } from "./pages/results.js";
import { reviewPage } from "./pages/review.js";
import { viewsPage } from "./pages/views.js";
import { failure } from "./parts/messages.js";
import { showUnsaved } from "./parts/unsaved.js";
import { offerThemes } from "./theme.js";

/**
 * @typedef {object} Context What a page is made from.
 * @property {import("./catalog.js").Relation[]} catalog
 * @property {boolean} isReader Whether the login may read only materialized views.
 * @property {URLSearchParams} address
 * @property {AbortSignal} signal Fires when the user leaves the page.
 */

const PAGES = [
  { name: "query", title: "Query", build: queryPage, isForReader: true },
  { name: "views", title: "Live views", build: viewsPage, isForReader: true },
  { name: "load", title: "Load", build: loadPage },
  { name: "models", title: "Models", build: modelsPage },
  { name: "results", title: "Results", build: resultsPage },
  { name: "documents", title: "Documents", build: documentsPage },
  { name: "review", title: "Review", build: reviewPage },
  { name: "clusters", title: "Clusters", build: clustersPage },
  { name: "relations", title: "Relations", build: relationsPage },
  { name: "history", title: "History", build: historyPage },
];

const main = document.querySelector("main");
let visit = new AbortController();
/** A login lasts as long as the window. @type {boolean | undefined} */
let readsOnly;

/** @param {AbortSignal} signal */
async function build(signal) {
  readsOnly ??= await isReader(signal);
  const [name, parameters] = location.hash.slice(1).split("?");
  const pages = PAGES.filter((page) => page.isForReader || !readsOnly);
  const page = pages.find((page) => page.name === name) ?? pages[0];
  const link = (to) => element("a", { href: `#${to.name}`, "aria-current": to === page && "page" }, to.title);
  fill(document.querySelector("nav"), pages.map(link));
  document.title = `${page.title} · Marginalia`;

  const catalog = await readCatalog(signal);
  const content = await page.build({ catalog, isReader: readsOnly, address: new URLSearchParams(parameters), signal });
  return [element("h1", { class: "unseen" }, page.title), content];
}

async function show() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const content = await build(signal).catch((error) => [
    failure(error),
    element("div", { class: "actions" }, button("Try again", show)),
  ]);
  if (signal.aborted) return;
  fill(main, content);
  (main.querySelector("[data-focus]") ?? main).focus({ preventScroll: true });
}

offerThemes(document.querySelector("#theme"));
showUnsaved(document.querySelector("#unsaved"));
addEventListener("hashchange", show);
show();
