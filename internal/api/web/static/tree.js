// Draws the prefix tree: a row for each branch, along an axis of token positions.
import { count, shape, size } from "./dom.js";

const maxRows = 48;
const rowHeight = 26;
const barHeight = 12;
const margin = { top: 30, left: 12, right: 64 };

// layOut gives a row to the spans that lead to the most recently used leaves. A parent shares the row
// of its first child. Spans come parents first.
function layOut(spans) {
  const parents = new Set(spans.map((span) => span.parent));
  const leaves = spans.map((_, i) => i).filter((i) => !parents.has(i));
  const shown = leaves.toSorted((a, b) => spans[a].idle_seconds - spans[b].idle_seconds).slice(0, maxRows);
  const paths = shown.map((leaf) => {
    const path = [];
    for (let i = leaf; i >= 0; i = spans[i].parent) path.unshift(i);
    return path;
  });
  // Siblings are ordered by what they show, since their indexes change between two reports.
  paths.sort((a, b) => {
    const fork = a.findIndex((span, depth) => span !== b[depth]);
    return spans[b[fork]].end - spans[a[fork]].end || a[fork] - b[fork];
  });
  const rows = new Map();
  paths.forEach((path, row) => path.forEach((i) => rows.has(i) || rows.set(i, row)));
  return { rows, shown: new Set(shown), branches: leaves.length };
}

function tickStep(length, width) {
  const rough = Math.max(1, length / Math.max(2, width / 110));
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
}

function describe(span) {
  return `Tokens ${count(span.start)} to ${count(span.end)}\n${count(span.resident_tokens)} in memory (${size(span.bytes)}), ` +
    `${count(span.disk_tokens)} on disk\nLast used ${count(Math.round(span.idle_seconds))} s ago`;
}

// drawTree returns the picture and a caption.
export function drawTree(spans, width) {
  const { rows, shown, branches } = layOut(spans);
  const length = Math.max(...[...shown].map((i) => spans[i].end));
  const x = (position) => margin.left + (width - margin.left - margin.right) * position / length;
  const y = (i) => margin.top + rowHeight * (rows.get(i) + 0.5);
  const height = margin.top + rowHeight * shown.size;
  const [grid, links, bars, marks] = [0, 1, 2, 3].map(() => shape("g", {}));

  for (let position = 0, step = tickStep(length, width); position <= length; position += step) {
    grid.append(
      shape("line", { class: "grid", x1: x(position), x2: x(position), y1: margin.top - 8, y2: height }),
      shape("text", { x: x(position) - 3, y: margin.top - 15 }, position === 0 ? "0 tokens" : count(position)));
  }
  for (const i of rows.keys()) {
    const span = spans[i];
    const bar = (kind, tokens) => shape("rect", {
      class: kind, x: x(span.start), y: y(i) - barHeight / 2, rx: 3,
      width: Math.max(2, x(span.start + tokens) - x(span.start) - 2), height: barHeight,
    }, shape("title", {}, describe(span)));
    if (span.parent >= 0 && y(span.parent) !== y(i)) {
      links.append(shape("path", { class: "link", d: `M${x(span.start) - 8} ${y(span.parent)}V${y(i) - 6}q0 6 6 6h2` }));
    }
    if (span.resident_tokens < span.end - span.start) bars.append(bar("stored", span.end - span.start));
    if (span.resident_tokens > 0) bars.append(bar(span.active ? "active" : "resident", span.resident_tokens));
    for (const position of span.snapshots) {
      marks.append(shape("circle", { class: "snapshot", cx: x(position), cy: y(i), r: 4 }, shape("title", {}, `Snapshot at ${count(position)}`)));
    }
    if (shown.has(i)) marks.append(shape("text", { x: x(span.end) + 9, y: y(i) + 4 }, count(span.end)));
  }
  const caption = shown.size < branches
    ? `the ${shown.size} most recent of ${count(branches)} branches`
    : `${branches} ${branches === 1 ? "branch" : "branches"}`;
  return [shape("svg", { width, height, role: "img", "aria-label": `The prefix tree, ${caption}` }, grid, links, bars, marks), caption];
}
