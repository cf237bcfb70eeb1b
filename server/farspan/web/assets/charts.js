// Plots as SVG: lines on logarithmic axes, lines over time, and a bar of parts.

import { html, svg } from "./dom.js";

const WIDTH = 520, HEIGHT = 220, LEFT = 58, RIGHT = 16, TOP = 14, BOTTOM = 24, MOST_TICKS = 6;
const STRIP = { width: 400, height: 180, left: 60, right: 396, top: 10, bottom: 152 };

// series: [{name, points: [[x, y]]}]. x and y: {show, ticks?}. marks: {x?, y?}, each [value, label].
export function lines(title, series, x, y, marks = {}) {
  series = series.map((line) => ({ ...line, points: line.points.filter(([, value]) => value > 0) }));
  const points = series.flatMap((line) => line.points);
  if (!points.length) return html("p", { class: "remark" }, "Nothing fits, so there is nothing to plot.");
  const heights = [...points.map(([, value]) => value), ...(marks.y ? [marks.y[0]] : [])];
  const xTicks = powers(4, points.map(([value]) => value), false), yTicks = powers(10, heights, true);
  const across = scale(points.map(([value]) => value), LEFT, WIDTH - RIGHT);
  const up = scale(yTicks, HEIGHT - BOTTOM, TOP);
  const level = (value, kind) => svg("line", { class: kind, x1: LEFT, x2: WIDTH - RIGHT, y1: up(value), y2: up(value) });

  const plot = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
    yTicks.map((value) => [level(value, "grid"), label(LEFT - 6, up(value) + 4, "end", y(value))]),
    xTicks.map((value) => label(across(value), HEIGHT - 6, "middle", x(value))),
    marks.y && [level(marks.y[0], "guide"), label(LEFT + 4, up(marks.y[0]) - 4, "start", marks.y[1])],
    marks.x && [
      svg("line", { class: "guide", x1: across(marks.x[0]), x2: across(marks.x[0]), y1: TOP, y2: HEIGHT - BOTTOM }),
      label(across(marks.x[0]), TOP - 4, "end", marks.x[1]),
    ],
    series.map((line, i) => svg("g", { class: `series-${i}` },
      svg("polyline", { points: line.points.map(([a, b]) => `${across(a)},${up(b)}`).join(" ") }),
      line.points.map(([a, b]) => svg("circle", { cx: across(a), cy: up(b), r: 3 },
        svg("title", {}, `${line.name} at ${x(a)}: ${y(b)}`))))));
  return [plot, legend(series.map((line) => line.name))];
}

// series: [{name, points: [[seconds ago, value]]}], over `span` seconds. A line breaks where a value
// is not known. The axis reaches `least` or further.
export function timeline(title, series, span, show, least) {
  const values = series.flatMap((line) => line.points.map(([, value]) => value)).filter(Number.isFinite);
  const top = roundedUp(Math.max(least, ...values));
  const across = (ago) => STRIP.right - ((STRIP.right - STRIP.left) * ago) / span;
  const up = (value) => STRIP.bottom - ((STRIP.bottom - STRIP.top) * value) / top;
  const path = (points) => points.map(([ago, value], i) => {
    if (!Number.isFinite(value)) return "";
    const at = `${across(ago).toFixed(1)},${up(value).toFixed(1)}`;
    return Number.isFinite(points[i - 1]?.[1]) ? `L${at}` : `M${at}h0`;
  }).join("");

  const plot = svg("svg", { viewBox: `0 0 ${STRIP.width} ${STRIP.height}`, role: "img", "aria-label": title },
    [0, top / 2, top].map((value) => [
      svg("line", { class: "grid", x1: STRIP.left, x2: STRIP.right, y1: up(value), y2: up(value) }),
      label(STRIP.left - 6, up(value) + 4, "end", value ? show(value) : "0")]),
    label(STRIP.left, STRIP.height - 4, "start", `${span / 60} min ago`),
    label(STRIP.right, STRIP.height - 4, "end", "now"),
    series.map((line, i) => svg("path", { class: `series-${i}`, d: path(line.points) })));
  return [plot, legend(series.map((line) => line.name))];
}

// Rounds up to a value whose half is also round, for the middle tick.
function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((digit) => digit * unit >= value);
}

// parts: [[name, value]]
export function bar(title, parts, show) {
  const total = parts.reduce((sum, [, value]) => sum + value, 0) || 1;
  let start = 0;
  const pieces = parts.map(([, value], i) => {
    const width = (WIDTH * value) / total, piece = svg("rect", { class: `series-${i}`, x: start, width, height: 16 });
    start += width;
    return piece;
  });
  const plot = svg("svg", { class: "bar", viewBox: `0 0 ${WIDTH} 20`, preserveAspectRatio: "none", role: "img", "aria-label": title }, pieces);
  return [plot, legend(parts.map(([name, value]) => `${name} ${show(value)}`))];
}

function label(x, y, anchor, text) {
  return svg("text", { x, y, "text-anchor": anchor }, text);
}

function legend(names) {
  return html("p", { class: "legend" }, names.map((name, i) => html("span", { class: `series-${i}` }, `● ${name}`)));
}

function scale(values, from, to) {
  const low = Math.log(Math.min(...values)), high = Math.log(Math.max(...values));
  return (value) => from + ((to - from) * (Math.log(value) - low)) / (high - low || 1);
}

// Powers of the base that lie within the values, or that enclose them.
function powers(base, values, enclosing) {
  const exponent = (value) => Number((Math.log(value) / Math.log(base)).toFixed(9));
  const least = exponent(Math.min(...values)), most = exponent(Math.max(...values));
  const first = enclosing ? Math.floor(least) : Math.ceil(least);
  const last = enclosing ? Math.max(first + 1, Math.ceil(most)) : Math.floor(most);
  const step = Math.max(1, Math.ceil((last - first) / MOST_TICKS));
  const count = Math[enclosing ? "ceil" : "floor"]((last - first) / step) + 1;
  return Array.from({ length: count }, (_, i) => base ** (first + i * step));
}
