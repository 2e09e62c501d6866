// Shows the page that the address names.

import { readCatalog } from "./catalog.js";
import { element } from "./dom.js";
import { clustersPage } from "./pages/clusters.js";
import { documentsPage } from "./pages/documents.js";
import { loadPage } from "./pages/load.js";
import { queryPage } from "./pages/query.js";
import { relationsPage } from "./pages/relations.js";
import { reviewPage } from "./pages/review.js";
import { viewsPage } from "./pages/views.js";
import { failure } from "./parts/messages.js";
import { offerThemes } from "./theme.js";

/**
 * @typedef {object} Context What a page is made from.
 * @property {import("./catalog.js").Relation[]} catalog
 * @property {URLSearchParams} address
 * @property {AbortSignal} signal Fires when the user leaves the page.
 */

const PAGES = [
  { name: "query", title: "Query", build: queryPage },
  { name: "views", title: "Live views", build: viewsPage },
  { name: "documents", title: "Documents", build: documentsPage },
  { name: "review", title: "Review", build: reviewPage },
  { name: "clusters", title: "Clusters", build: clustersPage },
  { name: "relations", title: "Relations", build: relationsPage },
  { name: "load", title: "Load and train", build: loadPage },
];

const main = document.querySelector("main");
let visit = new AbortController();

async function show() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const [name, parameters] = location.hash.slice(1).split("?");
  const page = PAGES.find((page) => page.name === name) ?? PAGES[0];
  const link = (to) => element("a", { href: `#${to.name}`, "aria-current": to === page && "page" }, to.title);
  document.querySelector("nav").replaceChildren(...PAGES.map(link));
  document.title = `${page.title} · Marginalia`;

  const context = (catalog) => ({ catalog, address: new URLSearchParams(parameters), signal });
  const content = await readCatalog(signal).then(context).then(page.build).catch(failure);
  if (signal.aborted) return;
  main.replaceChildren(element("h1", { class: "unseen" }, page.title), content);
  (main.querySelector("[data-focus]") ?? main).focus({ preventScroll: true });
}

offerThemes(document.querySelector("#theme"));
addEventListener("hashchange", show);
show();
