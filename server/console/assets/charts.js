// Counts against limits, as SVG that stretches to the room that it has.

import { h } from "./dom.js";
import { compact, lengthOf, now, number, share, time } from "./format.js";

const percent = (part) => `${(part * 100).toFixed(2)}%`;
const stretched = (kind, ...content) =>
  h(`svg.${kind}`, { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, content);

export function bar(part, tone, ...marks) {
  const track = { y: 3, height: 6, rx: 3 };
  return h(`svg.bar.${tone}`, { "aria-hidden": "true" },
    h("rect.track", { ...track, width: "100%" }), h("rect.fill", { ...track, width: percent(Math.min(1, part)) }), marks);
}

// Every meter has its limit at the same place, so that a column of them can be compared at a glance.
const limitAt = 2 / 3;

export function meter(part) {
  const tone = part > 1 ? "bad" : part >= 0.8 ? "warn" : "calm";
  const mark = h("line.mark", { x1: percent(limitAt), x2: percent(limitAt), y1: 0, y2: 12 });
  return h(`div.meter.${tone}`, null, bar(part * limitAt, tone, mark), h("strong", null, share(part)));
}

// shape draws a window's buckets, oldest first.
export function shape(counts = []) {
  const [highest, width] = [Math.max(1, ...counts), 100 / counts.length];
  return stretched("shape", counts.map((count, i) => {
    const height = Math.max(4, (100 * count) / highest);
    return h(count ? "rect.fill" : "rect.track", { x: i * width, width: width * 0.8, y: 100 - height, height });
  }));
}

// runsOf splits an alert's history where it has a gap, in which the count was back under the limit.
// Each point is the highest count until the next, and the server lengthens its steps as an alert goes on.
function runsOf(alert) {
  const length = lengthOf(alert.window);
  const last = Date.parse(alert.breached_at);
  const step = Math.max(1000, length / 10, (last - Date.parse(alert.started_at)) / 30);
  const runs = [];
  for (const point of alert.history.length ? alert.history : [{ time: alert.started_at, count: alert.peak }]) {
    const at = Date.parse(point.time);
    if (!runs.length || at > runs.at(-1).end + step + length) runs.push({ points: [] });
    runs.at(-1).points.push({ at, count: point.count });
    runs.at(-1).end = at + step;
  }
  return runs;
}

// steps outlines an alert's history up to a time, and says how far across it reaches.
function steps(alert, end, top) {
  const start = Date.parse(alert.started_at);
  const xOf = (at) => Math.min(100, Math.max(0, (100 * (at - start)) / Math.max(1, end - start)));
  const yOf = (count) => 100 - (100 * count) / top;
  let edge;
  const outlines = runsOf(alert).map(({ points, end: runEnd }) => {
    const from = xOf(points[0].at);
    edge = Math.min(100, Math.max(xOf(runEnd), from + 1));
    const line = `M${from} ${yOf(points[0].count)}${points.map(({ at, count }) => `H${xOf(at)}V${yOf(count)}`).join("")}H${edge}`;
    return [h("path.area", { d: `${line}V100H${from}Z` }), h("path.count", { d: line })];
  });
  const limit = yOf(alert.threshold);
  return { edge, drawn: [outlines, h("line.limit", { x2: 100, y1: limit, y2: limit })] };
}

const toneOf = (alert) => (alert.resolved_at ? "calm" : "bad");
const highestOf = (alert) => Math.max(1, alert.peak, alert.threshold);

export function sparkline(alert) {
  return stretched(`spark.${toneOf(alert)}`, steps(alert, Date.parse(alert.breached_at), highestOf(alert) * 1.1).drawn);
}

// gridOf gives round counts from zero to just above the highest.
function gridOf(highest) {
  const unit = 10 ** Math.max(0, Math.floor(Math.log10(highest / 4)));
  const step = [1, 2, 5, 10].map((times) => times * unit).find((size) => size * 5 > highest);
  return Array.from({ length: Math.floor(highest / step) + 2 }, (_, i) => i * step);
}

export function plot(alert) {
  const start = Date.parse(alert.started_at);
  const end = Math.max(start + 1000, Date.parse(alert.breached_at), alert.resolved_at ? Date.parse(alert.resolved_at) : now());
  const grid = gridOf(highestOf(alert));
  const yOf = (count) => percent(1 - count / grid.at(-1));
  const { edge, drawn } = steps(alert, end, grid.at(-1));
  const label = `The count from ${time(start)} to ${time(end)}. It peaked at ${number(alert.peak)}, against ${number(alert.threshold)}.`;
  return h("div.plot", null, h(`svg.${toneOf(alert)}`, { role: "img", "aria-label": label },
    grid.map((count) => [
      h("line.grid", { x2: "100%", y1: yOf(count), y2: yOf(count) }),
      h("text", { x: -10, y: yOf(count), dy: 4, "text-anchor": "end" }, compact(count)),
    ]),
    stretched("steps", drawn),
    h("text.limit-label", { x: "100%", dx: 8, y: yOf(alert.threshold), dy: 4 }, alert.ratio ? "min." : "limit"),
    edge < 60 && h("text.after", { x: `${(edge + 100) / 2}%`, y: "100%", dy: -10, "text-anchor": "middle" }, "no further breach"),
    ["start", "middle", "end"].map((anchor, i) =>
      h("text", { x: percent(i / 2), y: "100%", dy: 22, "text-anchor": anchor }, time(start + ((end - start) * i) / 2)))));
}
