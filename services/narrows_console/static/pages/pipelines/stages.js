// @ts-check
// A pipeline as stages and arrows, with the figures of parallel tasks added up. It draws nothing.

/** @import { Box, Output, Pipeline, Task } from "../../core/answers.js" */

import { asText, member } from "../../core/json.js";
import { greatest, grouped, sum } from "../../core/lists.js";

const OUTPUT = "outputs.";
const KINDS = [
  "source",
  "filter",
  "map",
  "flat_map",
  "python",
  "lookup",
  "union",
  "sort",
  "join",
  "aggregate",
];

/**
 * @typedef {object} Figures
 * @property {number} tasks
 * @property {number} rowsIn
 * @property {number} rowsOut
 * @property {number} dropped
 * @property {number} queued Batches in the fullest queue
 * @property {number} stateBytes
 * @property {string} [watermark] The earliest
 * @property {number} [busy] The share of recent time, for the busiest task
 * @property {number} [dropping] The share of recent rows
 */
/** @typedef {{ id: string, name: string, kind: string, detail: string, figures?: Figures }} Stage */
/** @typedef {{ from: string, to: string, rowsPerS?: number }} Arrow */
/** @typedef {{ stages: Stage[], arrows: Arrow[] }} Graph */
/** @typedef {{ tasks: Task[], agoS: number }} Earlier */

/**
 * As it runs, with boxes fused. One that does not run is shown as it is written.
 * @param {Pipeline} pipeline
 * @param {Earlier} [earlier]
 * @returns {Graph}
 */
export function graphOf(pipeline, earlier) {
  const tasks = pipeline.status.tasks ?? [];
  if (!tasks.length) return asWritten(pipeline);
  const before = grouped(earlier?.tasks ?? [], (task) => task.task);
  /** @type {Graph} */
  const graph = { stages: [], arrows: [] };
  for (const [id, now] of grouped(tasks, (task) => task.task)) {
    /** @param {(task: Task) => number} total */
    const rates = (total) => ratesOf(total, now, before.get(id), earlier?.agoS);
    graph.stages.push({ ...described(pipeline, id), figures: figuresOf(now, rates) });
    for (const to of new Set(now.flatMap((task) => Object.keys(task.sent).map(stageOf)))) {
      const sent = rates((task) =>
        sum(Object.entries(task.sent).map(([name, rows]) => (stageOf(name) === to ? rows : 0))),
      );
      graph.arrows.push({ from: id, to, rowsPerS: sent && sum(sent) });
    }
  }
  return graph;
}

/**
 * Where an output's rows go. A view has none.
 * @param {Output} output
 */
export function destinations({ stream, webhook, kafka, controller, keep }) {
  const places = [
    stream && `the stream ${stream}`,
    webhook && "a webhook",
    kafka && `the topic ${kafka}`,
    controller && "the controller",
    keep && `${keep} of history`,
  ];
  return places.filter(Boolean).join(", ");
}

/**
 * Each task's growth in a second, unless the totals have started again since.
 * @param {(task: Task) => number} total
 * @param {Task[]} now
 * @param {Task[]} [before]
 * @param {number} [agoS]
 */
function ratesOf(total, now, before, agoS) {
  if (!agoS || before?.length !== now.length) return undefined;
  const rates = now.map((task, n) => (total(task) - total(before[n])) / agoS);
  return rates.every((rate) => rate >= 0) ? rates : undefined;
}

/**
 * @param {Task[]} tasks
 * @param {(total: (task: Task) => number) => number[] | undefined} rates
 * @returns {Figures}
 */
function figuresOf(tasks, rates) {
  const busy = rates((task) => task.busy_s);
  const [coming, dropping] = [rates((task) => task.rows_in), rates((task) => task.dropped)];
  return {
    tasks: tasks.length,
    rowsIn: sum(tasks.map((task) => task.rows_in)),
    rowsOut: sum(tasks.map((task) => task.rows_out)),
    dropped: sum(tasks.map((task) => task.dropped)),
    queued: greatest(tasks.map((task) => task.queued)),
    stateBytes: sum(tasks.map((task) => task.state_bytes)),
    watermark: tasks.flatMap((task) => task.watermark ?? []).sort()[0],
    busy: busy && Math.min(1, greatest(busy)),
    dropping: coming && dropping && sum(dropping) / (sum(coming) || 1),
  };
}

/** @param {string} task Such as `warm/0` */
const stageOf = (task) => task.slice(0, task.lastIndexOf("/"));

/**
 * @param {Pipeline} pipeline
 * @returns {Graph}
 */
function asWritten(pipeline) {
  /** @type {[string, Box | Output][]} */
  const parts = Object.entries(pipeline.spec.boxes);
  for (const [name, output] of Object.entries(pipeline.spec.outputs))
    parts.push([OUTPUT + name, output]);
  const inputs = (/** @type {Pick<Box, "from" | "union" | "join">} */ part) =>
    part.union ?? part.join ?? (part.from ? [part.from] : []);
  return {
    stages: parts.map(([id]) => described(pipeline, id)),
    arrows: parts.flatMap(([to, part]) => [...new Set(inputs(part))].map((from) => ({ from, to }))),
  };
}

/**
 * The spec may lack it, while a version that has failed its check leaves the last one running.
 * @param {Pipeline} pipeline
 * @param {string} id
 * @returns {Stage}
 */
function described({ spec }, id) {
  if (id.startsWith(OUTPUT)) {
    const name = id.slice(OUTPUT.length);
    const output = member(spec.outputs, name);
    return { id, name, kind: "output", detail: output ? destinations(output) || "a view" : "" };
  }
  const boxes = id.split("+").map((name) => member(spec.boxes, name) ?? {});
  const kinds = boxes.map((box) => KINDS.find((kind) => kind in box) ?? "box");
  return {
    id,
    name: id.replaceAll("+", " + "),
    kind: [...new Set(kinds)].join(", ").replace("flat_map", "flat-map"),
    detail: boxes.map((box, n) => setting(box[kinds[n]] ?? "")).join("; "),
  };
}

/** @param {unknown} value */
function setting(value) {
  if (Array.isArray(value)) return value.join(", ");
  return value instanceof Object ? Object.values(value).map(asText).join(", ") : asText(value);
}
