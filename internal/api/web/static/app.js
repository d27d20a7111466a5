// Switches between the views, and keeps the cache view fresh while it shows.
import { status } from "./api.js";
import { showCache } from "./cache.js";
import { startChat } from "./chat.js";
import { byId, count } from "./dom.js";

const refreshMilliseconds = 2000;
let timer;

async function refresh() {
  try {
    const now = await status();
    const { name, isa, threads, context } = now.model;
    byId("model").textContent = `${name} · ${isa} × ${threads} · context ${count(context)}`;
    byId("notice").hidden = true;
    if (!byId("cache").hidden) showCache(now);
  } catch (error) {
    Object.assign(byId("notice"), { textContent: error.message, hidden: false });
  }
  clearTimeout(timer);
  if (!document.hidden && !(byId("cache").hidden && byId("notice").hidden)) timer = setTimeout(refresh, refreshMilliseconds);
}

function route() {
  const current = location.hash === "#cache" ? "cache" : "chat";
  for (const view of ["chat", "cache"]) {
    byId(view).hidden = view !== current;
    byId(`${view}-tab`).ariaCurrent = view === current ? "page" : null;
  }
  refresh();
}

startChat();
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", refresh);
route();
