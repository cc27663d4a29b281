import { createElement, createSvgElement, setChildren, getElement } from "./dom.js";

const CHART = { width: 360, height: 200, left: 32, right: 14, top: 12, bottom: 38 };

/** Return ticks from 0 to at least `maximum`, at a step of 1, 2 or 5 times a power of ten. */
function computeTicks(maximum, minimumStep) {
  const roughStep = Math.max((maximum || 1) / 6, minimumStep);
  const power = 10 ** Math.floor(Math.log10(roughStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= roughStep);
  return Array.from({ length: Math.ceil((maximum || 1) / step) + 1 }, (_, index) => +(index * step).toPrecision(6));
}

/** Each of `series` has a `name`, a `colour` and [x, y] `points`. */
export function createLineChart(title, xLabel, series, minimumXStep = 0) {
  const { width, height, left, right, top, bottom } = CHART;
  const points = series.flatMap((item) => item.points);
  const xTicks = computeTicks(Math.max(0, ...points.map(([x]) => x)), minimumXStep);
  const yTicks = computeTicks(Math.max(0, ...points.map(([, y]) => y)), 0);
  const scaleX = (x) => left + (x / xTicks.at(-1)) * (width - left - right);
  const scaleY = (y) => height - bottom - (y / yTicks.at(-1)) * (height - top - bottom);
  const createText = (x, y, anchor, text) => createSvgElement("text", { x, y, "text-anchor": anchor }, text);
  const chart = createSvgElement(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    yTicks.map((y) => createSvgElement("line", { x1: left, x2: width - right, y1: scaleY(y), y2: scaleY(y) })),
    yTicks.map((y) => createText(left - 6, scaleY(y) + 4, "end", y)),
    xTicks.map((x) => createText(scaleX(x), height - bottom + 15, "middle", x)),
    createText((left + width - right) / 2, height - 6, "middle", xLabel),
    series.map((item) =>
      createSvgElement(
        "polyline",
        { stroke: item.colour, points: item.points.map(([x, y]) => `${scaleX(x)},${scaleY(y)}`).join(" ") },
        createSvgElement("title", {}, item.name),
      ),
    ),
  );
  return createElement("figure", {}, createElement("figcaption", {}, title), chart);
}

/** Draw a deployment's counts over time, with its checked frames, its best checked count and the displayed frame. */
export function renderTimeline(deployment, frame) {
  const bins = deployment.timeline;
  const height = 1.15 * Math.max(1, ...bins.map((bin) => bin.count));
  const createMark = (index, top, name) =>
    createSvgElement("line", { x1: index + 0.5, x2: index + 0.5, y1: top, y2: height, class: name });
  const outline = bins.map((bin, index) => `V${height - bin.count}H${index + 1}`).join("");
  const bestY = height - deployment.best?.count;
  getElement("timeline").setAttribute("viewBox", `0 0 ${bins.length} ${height}`);
  setChildren(
    "timeline",
    createSvgElement("path", { d: `M0 ${height}${outline}V${height}Z` }),
    deployment.best && createSvgElement("line", { x1: 0, x2: bins.length, y1: bestY, y2: bestY, class: "best" }),
    bins.map((bin, index) => (bin.checked ? createMark(index, 0.75 * height, "checked") : null)),
    createMark(bins.findLastIndex((bin) => bin.start <= frame.index), 0, "cursor"),
  );
}
