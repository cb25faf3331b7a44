// @ts-check
// A pipeline's graph, with rates on its arrows, and load, queues and drops on its stages.

/** @import { Slot } from "./layout.js" */
/** @import { Arrow, Figures, Graph, Stage } from "./stages.js" */
import { h } from "../../core/dom.js";
import { NONE, percent } from "../../core/format.js";
import { bar } from "../../parts/pieces.js";
import { layOut } from "./layout.js";

const QUEUE_BATCHES = 2;

const WIDTH = 190;
const [HEIGHT, HEIGHT_WITH_FIGURES] = [68, 132];
const HEAD = 7;
const RATE = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 2 });

/** @param {Graph} graph */
export function drawing(graph) {
  const size = { width: WIDTH, height: graph.stages[0].figures ? HEIGHT_WITH_FIGURES : HEIGHT };
  const { width, height, slots, routes } = layOut(graph, size);
  return h(
    "div.scroll",
    { tabindex: 0, role: "group", "aria-label": "Graph" },
    h(
      "div.graph",
      { style: inPixels({ width, height }) },
      h(
        "svg",
        { width, height, "aria-hidden": "true" },
        [...routes]
          .sort((a, b) => rise(b[1]) - rise(a[1]))
          .map(([one, route]) => arrow(one, route)),
      ),
      graph.stages.map((one) => {
        const { x, y } = /** @type {Slot} */ (slots.get(one.id));
        return stage(one, inPixels({ ...size, left: x, top: y - size.height / 2 }));
      }),
    ),
  );
}

/**
 * @param {Stage} stage
 * @param {Record<string, string>} style
 */
function stage({ name, kind, detail, figures }, style) {
  const tasks = figures && figures.tasks > 1 ? ` × ${figures.tasks}` : "";
  return h(
    "div.stage",
    { style, role: "group", "aria-label": name, class: figures?.dropping ? "dropping" : null },
    h("p.kind", kind + tasks),
    h("p", { title: name }, h("strong", name)),
    h("p.note", { title: detail }, detail),
    figures && gauges(figures),
  );
}

/** @param {Figures} figures */
function gauges({ busy, queued, dropping }) {
  /** @type {(name: string, tone: string, share?: number, text?: string) => Element[]} */
  const gauge = (name, tone, share, text = share === undefined ? NONE : percent(share)) => [
    h("span.note", name),
    bar([tone, share ?? 0]),
    h("span.number", text),
  ];
  return h(
    "div.gauges",
    gauge("Busy", (busy ?? 0) >= 0.9 ? "warn" : "query", busy),
    gauge(
      "Queue",
      queued < QUEUE_BATCHES ? "query" : "warn",
      queued / QUEUE_BATCHES,
      `${queued} of ${QUEUE_BATCHES}`,
    ),
    gauge("Drops", "bad", dropping),
  );
}

/**
 * @param {Arrow} arrow
 * @param {Slot[]} route
 */
function arrow({ rowsPerS }, route) {
  const [last, end] = route.slice(-2);
  let path = `M${route[0].x + WIDTH} ${route[0].y}`;
  route.slice(1).forEach((slot, n) => {
    const [from, to] = [route[n], slot.x - HEAD];
    const middle = (from.x + WIDTH + to) / 2;
    path += `H${from.x + WIDTH}C${middle} ${from.y} ${middle} ${slot.y} ${to} ${slot.y}`;
  });
  // Halfway along, the rate of a steep arrow would stand beside some other stage.
  const y = end.before.length > 1 ? (last.y + end.y) / 2 - 8 : end.y + (end.y > last.y ? 18 : -8);
  const label = { x: (last.x + WIDTH + end.x) / 2, y };
  return h(
    "g.arrow",
    { class: rowsPerS ? "flowing" : null },
    h("path.shaft", { d: path }),
    h("path.head", { d: `M${end.x} ${end.y}l${-HEAD} -4v8z` }),
    rowsPerS !== undefined && h("text", label, `${RATE.format(rowsPerS)}/s`),
  );
}

/**
 * The steepest arrows are drawn first, since they pass through the rates of others.
 * @param {Slot[]} route
 */
const rise = (route) => Math.abs(route[route.length - 1].y - route[0].y);

/** @param {Record<string, number>} lengths */
function inPixels(lengths) {
  return Object.fromEntries(Object.entries(lengths).map(([name, length]) => [name, `${length}px`]));
}
