// @ts-check
// This site's pipelines, and one of them at work.

/** @import { Output, Pipeline } from "../../core/answers.js" */
/** @import { Reading } from "../../core/live.js" */
/** @import { View } from "../../core/view.js" */
/** @import { Graph } from "./stages.js" */
import { h } from "../../core/dom.js";
import { NONE, bytes, capitalised, count, span, time } from "../../core/format.js";
import { member } from "../../core/json.js";
import { sum } from "../../core/lists.js";
import { HOLDINGS, PIPELINES, SHARES, STATUS } from "../../core/sources.js";
import { literal } from "../../core/sql.js";
import { href, hrefWith } from "../../core/view.js";
import { finder } from "../../parts/controls.js";
import { badge, card, empty, notice, prose, state } from "../../parts/pieces.js";
import { shown, trouble } from "../../parts/reading.js";
import { table } from "../../parts/table.js";
import { drawing } from "./drawing.js";
import { shareCard, spreadCards, spreadState } from "./spread.js";
import { destinations, graphOf } from "./stages.js";

// Older samples are from before the tab was hidden, or the service was down.
const RATES_OVER_MS = 15_000;
const DEAD_LETTERS = "narrows_dead_letters";
const HINT =
  "A pipeline is a standing computation on a site's own streams. Submit one with " +
  "`PUT /v1/pipelines/NAME`. Those of other sites are in their own consoles.";

/** @param {View} view */
export function pipelinesPage(view) {
  const reading = view.live.read(PIPELINES);
  return shown(reading, ({ pipelines }) => {
    const [here, held] = [view.live.read(STATUS).value?.site, view.live.read(SHARES)];
    const shares = held.value?.resources.filter((one) => here && one.spec.owner !== here) ?? [];
    if (!pipelines.length) {
      const none = h("section.card", empty("This site has no pipelines of its own.", HINT));
      return [trouble(held), shares.length ? shareCard(shares) : none];
    }
    const chosen = pipelines.find((one) => one.name === view.choices.get("name")) ?? pipelines[0];
    const graph = graphOf(chosen, here, earlier(reading, chosen));
    return [
      listCard(view, pipelines, chosen),
      graphCard(chosen, graph),
      ...spreadCards(view, chosen),
      outputCard(view, chosen),
      stageCard(graph),
      shares.length > 0 && shareCard(shares),
    ];
  });
}

/**
 * @param {Reading<{ pipelines: Pipeline[] }>} reading
 * @param {Pipeline} pipeline
 */
function earlier({ samples }, { name }) {
  const last = samples[samples.length - 1];
  const first = samples.find((one) => last.at - one.at < RATES_OVER_MS) ?? last;
  const tasks = first.value.pipelines.find((one) => one.name === name)?.status.tasks;
  return tasks && { tasks, agoS: (last.at - first.at) / 1000 };
}

/**
 * @param {View} view
 * @param {Pipeline[]} pipelines
 * @param {Pipeline} chosen
 */
function listCard(view, pipelines, chosen) {
  const { box, matches } = finder(view, "Find a pipeline");
  const listed = pipelines.filter((one) => matches(one.name));
  /** @param {Pipeline} pipeline */
  const read = ({ status: { tasks } }) =>
    tasks && sum(tasks.map((task) => (task.role === "source" ? task.rows_in : 0)));
  return card(
    {
      title: "Pipelines",
      note: "Those of this site. Totals are since each last started.",
      tools: box,
    },
    listed.length
      ? table(
          listed,
          [
            ["Pipeline", ({ name }) => h("a", { href: hrefWith({ name }) }, name)],
            ["State", pipelineState],
            [
              "Behind its sources",
              ({ status }) => (status.lag_s === undefined ? NONE : lag(status.lag_s)),
              "number",
            ],
            ["Rows read", (one) => count(read(one)), "number"],
            [
              "Rows dropped",
              ({ status: { tasks } }) => count(tasks && sum(tasks.map((task) => task.dropped))),
              "number",
            ],
          ],
          { isChosen: (one) => one === chosen, short: true },
        )
      : empty("No pipeline matches."),
  );
}

/** @param {number} seconds */
const lag = (seconds) => (seconds < 1 ? "<1 s" : span(seconds));

/** @param {Pipeline} pipeline */
function pipelineState(pipeline) {
  const { spec, status } = pipeline;
  if (status.state === "failed")
    return badge("bad", status.running ? "New version refused" : "Refused");
  if (status.fault)
    return status.running ? badge("warn", "Cannot deliver") : badge("bad", "Stopped");
  const elsewhere = spreadState(pipeline);
  if (elsewhere) return elsewhere;
  if (status.shedding) return badge("warn", "Dropping rows");
  if (status.running) return badge("good", "Running");
  const isView = !Object.values(spec.outputs).some(destinations);
  return badge("idle", isView ? "Runs while it is read" : "Starting");
}

/**
 * @param {Pipeline} pipeline
 * @param {Graph} graph
 */
function graphCard({ name, status }, graph) {
  const part = status.placement ? "This site's part. " : "";
  const note = status.tasks?.length
    ? part +
      "Rows a second, load and drops over about the last 10 s. Boxes that run as one share a stage."
    : "As it is written";
  return card(
    { title: `Graph of ${name}`, note },
    status.error && notice("bad", "This version has failed its check.", prose(status.error)),
    status.fault && notice("bad", "It has a fault, and keeps trying.", prose(status.fault)),
    status.shedding && notice("warn", "It drops rows to stay fresh.", status.drops?.reason),
    drawing(graph),
  );
}

/**
 * @param {View} view
 * @param {Pipeline} pipeline
 */
function outputCard(view, { name, spec, status }) {
  const sinks = (/** @type {[string, Output]} */ [name]) =>
    Object.entries(member(status.outputs, name)?.sinks ?? {});
  /** @param {[string, Output]} output */
  const delivered = (output) =>
    sinks(output).map(([kind, { rows, error }]) =>
      error
        ? state("bad", `Failing: ${kind}`, error)
        : h("p", count(rows), h("span.note", ` to the ${kind}`)),
    );
  return card(
    { title: "Outputs", note: deadLetters(view, name) },
    table(Object.entries(spec.outputs), [
      ["Output", ([name]) => h("strong", name)],
      ["Goes to", ([, output]) => capitalised(destinations(output) || "whoever follows it")],
      ["Rows delivered", (one) => (sinks(one).length ? delivered(one) : NONE)],
      ["Waiting", (one) => bytes(sum(sinks(one).map(([, sink]) => sink.backlog_bytes))), "number"],
    ]),
  );
}

/**
 * No figure of a pipeline counts the rows that a box has failed on, or that a sink has refused.
 * @param {View} view
 * @param {string} pipeline
 */
function deadLetters({ live }, pipeline) {
  const here = live.read(STATUS).value?.site;
  const stream = live.read(HOLDINGS).value?.streams.find((one) => one.key === DEAD_LETTERS);
  if (!here || !stream?.sites.includes(here)) return null;
  const sql = [
    "SELECT time, place, rows, reason, row",
    `FROM ${DEAD_LETTERS}`,
    `WHERE _site = ${literal(here)} AND kind = 'pipeline' AND name = ${literal(pipeline)}`,
    "ORDER BY time DESC",
    "LIMIT 100",
  ].join("\n");
  return [
    "Rows that fail or are refused do not count as dropped. ",
    h("a", { href: href("sql", { sql }) }, "Look for any in the dead letters"),
  ];
}

/** @param {Graph} graph */
function stageCard({ stages, arrows }) {
  const rows = stages.flatMap((stage) => (stage.figures ? [{ ...stage, ...stage.figures }] : []));
  const names = new Map(stages.map((stage) => [stage.id, stage.name]));
  /** @param {{ id: string }} stage */
  const inputs = ({ id }) => arrows.flatMap((one) => (one.to === id ? [names.get(one.from)] : []));
  return (
    rows.length > 0 &&
    card(
      { title: "Stages" },
      table(rows, [
        ["Stage", (one) => [h("strong", one.name), h("span.note", ` ${one.kind}`)]],
        ["Follows", (one) => inputs(one).join(", ") || NONE],
        ["Rows in", (one) => count(one.rowsIn), "number"],
        ["Rows out", (one) => count(one.rowsOut), "number"],
        ["Dropped", (one) => count(one.dropped), "number"],
        ["Memory", (one) => bytes(one.stateBytes), "number"],
        ["Has rows up to (UTC)", (one) => time(one.watermark), "number"],
      ]),
    )
  );
}
