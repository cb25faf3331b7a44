// @ts-check
// A pipeline as stages and arrows, with the figures of parallel tasks added up. It draws nothing.

/** @import { Box, Output, Pipeline, Task } from "../../core/answers.js" */
/** @import { Part } from "./instances.js" */

import { some } from "../../core/format.js";
import { asText, member } from "../../core/json.js";
import { byName, greatest, grouped, sum } from "../../core/lists.js";
import { boxOf, instanceOf, partsOf } from "./instances.js";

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
 * As it runs here, with boxes fused. One that does not run is shown as it is written.
 * @param {Pipeline} pipeline
 * @param {string} [here]
 * @param {Earlier} [earlier]
 * @returns {Graph}
 */
export function graphOf(pipeline, here, earlier) {
  const tasks = pipeline.status.tasks ?? [];
  if (!tasks.length) return asWritten(pipeline);
  const parts = partsOf(pipeline, here);
  const idOf = (/** @type {string} */ task) => parts.get(task)?.stage ?? task;
  const stageOf = (/** @type {string} */ taker) => idOf(taker.slice(0, taker.lastIndexOf("/")));
  const stages = grouped(tasks, (task) => idOf(task.task));
  const before = grouped(earlier?.tasks ?? [], (task) => idOf(task.task));
  /** @param {string} id */
  const takers = (id) => [
    ...new Set(stages.get(id)?.flatMap((task) => Object.keys(task.sent).map(stageOf))),
  ];
  const hidden = new Set([...parts.values()].flatMap((one) => (one.names.length ? [] : one.stage)));
  /** @type {(id: string) => string[]} A hidden stage passes every row on. */
  const drawn = (id) => (hidden.has(id) ? takers(id).flatMap(drawn) : [id]);
  /** @type {Graph} */
  const graph = { stages: [], arrows: [] };
  for (const [id, now] of stages) {
    if (hidden.has(id)) continue;
    /** @param {(task: Task) => number} total */
    const rates = (total) => ratesOf(total, now, before.get(id), earlier?.agoS);
    const own = [...new Set(now.flatMap((task) => parts.get(task.task) ?? []))];
    graph.stages.push({ ...labelled(pipeline, own, parts), figures: figuresOf(now, rates) });
    for (const next of takers(id)) {
      const sent = rates((task) =>
        sum(Object.entries(task.sent).map(([name, rows]) => (stageOf(name) === next ? rows : 0))),
      );
      for (const to of drawn(next))
        graph.arrows.push({ from: id, to, rowsPerS: sent && sum(sent) });
    }
  }
  return graph;
}

/**
 * @param {Pipeline} pipeline
 * @param {Part[]} own Those of one stage
 * @param {Map<string, Part>} parts
 */
function labelled(pipeline, own, parts) {
  const { placement, lent } = pipeline.status;
  const [{ names, isInlet }] = own;
  const stage = described(pipeline, own[0].stage, own.length > 1 ? names.map(boxOf) : names);
  const instances = new Set(own.flatMap((one) => one.names));
  if (!isInlet) {
    const isLent = [...instances].some((name) => member(lent, name));
    return isLent ? { ...stage, kind: `lent ${stage.kind}` } : stage;
  }
  const box = boxOf(names[0]);
  const local = new Set([...parts.values()].flatMap((one) => (one.isInlet ? [] : one.names)));
  const gathers = instances.has(box) || instances.has(`${box}@`);
  const senders = (placement?.boxes ?? []).filter((one) =>
    gathers ? one.box === box && !local.has(instanceOf(one)) : instances.has(instanceOf(one)),
  );
  const sites = [...new Set(senders.map((one) => one.site))].sort(byName);
  const detail = `from ${some(sites, 2) || "below"}`;
  return { ...stage, name: stage.name.replace(/@$/, ""), kind: "inlet", detail };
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
 * @param {string[]} names Its boxes or instances
 * @returns {Stage}
 */
function described({ spec }, id, names = [id]) {
  if (id.startsWith(OUTPUT)) {
    const name = id.slice(OUTPUT.length);
    const output = member(spec.outputs, name);
    return { id, name, kind: "output", detail: output ? destinations(output) || "a view" : "" };
  }
  const boxes = names.map((name) => member(spec.boxes, boxOf(name)) ?? {});
  const kinds = boxes.map((box) => KINDS.find((kind) => kind in box) ?? "box");
  return {
    id,
    name: names.join(" + "),
    kind: [...new Set(kinds)].join(", ").replace("flat_map", "flat-map"),
    detail: boxes.map((box, n) => setting(box[kinds[n]] ?? "")).join("; "),
  };
}

/** @param {unknown} value */
function setting(value) {
  if (Array.isArray(value)) return value.join(", ");
  return value instanceof Object ? Object.values(value).map(asText).join(", ") : asText(value);
}
