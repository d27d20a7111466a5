// The cache view: figures, the memory plan and the prefix tree.
import { byId, count, element, size } from "./dom.js";
import { drawTree } from "./tree.js";

const figure = (name, value, detail) =>
  element("div", "figure", element("span", "", name), element("strong", "", value), element("span", "", detail));

function showFigures({ requests, tokens, disk, memory }) {
  const prompts = tokens.cached + tokens.computed;
  byId("figures").replaceChildren(
    figure("Prompt tokens from the cache", prompts ? `${Math.round(100 * tokens.cached / prompts)}%` : "–",
      `${count(tokens.cached)} cached, ${count(tokens.computed)} computed`),
    figure("Requests", count(requests.ended), `${requests.running} running, ${requests.waiting} waiting`),
    figure("State in memory", size(memory.state_used),
      `${size(memory.per_token)} a token` + (memory.per_snapshot ? `, ${size(memory.per_snapshot)} a snapshot` : "")),
    figure("Disk tier", disk.capacity ? size(disk.used) : "Off", disk.capacity ? `of ${size(disk.capacity)}` : "nothing is written"));
}

function showMemory(memory) {
  const parts = [
    ["weights", "Weights", memory.weights],
    ["scratch", "Scratch", memory.scratch],
    ["runtime", "Runtime", memory.runtime],
    ["resident", "State in use", memory.state_used],
    ["free", "Free for state", Math.max(0, memory.state - memory.state_used)],
  ];
  const segments = parts.filter(([, , bytes]) => bytes > 0).map(([kind, name, bytes]) => {
    const segment = Object.assign(element("i", kind), { title: `${name}: ${size(bytes)}` });
    segment.style.flexGrow = 1000 * bytes / memory.budget;
    return segment;
  });
  const keys = parts.map(([kind, name, bytes]) => element("li", "", element("i", kind), name, element("b", "", size(bytes))));
  byId("budget").textContent = size(memory.budget);
  byId("memory").replaceChildren(element("div", "plan", ...segments), element("ul", "legend", ...keys));
}

export function showCache(status) {
  showFigures(status);
  showMemory(status.memory);
  const [picture, caption] = status.tree.length > 0
    ? drawTree(status.tree, byId("tree").clientWidth)
    : [element("p", "empty", "Nothing is cached yet. Each prompt will show here, sharing what it has in common with others."), ""];
  byId("tree").replaceChildren(picture);
  byId("branches").textContent = caption;
  byId("snapshot-key").hidden = status.memory.per_snapshot === 0;
}
