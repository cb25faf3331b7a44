// @ts-check
// What one run of the editor has given: its rows as a table or a chart, its plan, and its cost.

/** @import { Answer } from "../../core/answers.js" */
/** @import { Asking } from "../../core/asking.js" */
/** @import { Child } from "../../core/dom.js" */
import { h } from "../../core/dom.js";
import { bytes, plural, span } from "../../core/format.js";
import { empty, notice, prose } from "../../parts/pieces.js";
import { caveats } from "./caveats.js";
import { Chart } from "./chart.js";
import { bytesBySite, planSteps } from "./costs.js";
import { download } from "./csv.js";
import { Grid } from "./grid.js";

const TABS = ["Table", "Chart", "Plan", "Bytes by site"];
const EXPLAIN = /^(\s|--.*\n|\/\*([^*]|\*(?!\/))*\*\/)*explain\b/i;
const RECENT = /\b(now\(\)|today\(\)|current_(date|timestamp)\b)/i;

export class Outcome {
  /** @type {Asking | undefined} Absent if only the plan was asked for */
  #rows;
  /** @type {Asking | undefined} Asked for when it is first looked at */
  #plan;
  /** @type {Grid | undefined} */
  #grid;
  /** @type {Chart | undefined} */
  #chart;
  #explain;
  #redraw;

  /**
   * @param {string} sql
   * @param {(sql: string) => Asking} ask
   * @param {() => void} redraw
   * @param {{ planOnly: boolean, tab?: string }} options
   */
  constructor(sql, ask, redraw, { planOnly, tab }) {
    this.#redraw = redraw;
    this.#explain = () => (this.#plan ??= ask(EXPLAIN.test(sql) ? sql : `EXPLAIN ${sql}`));
    if (planOnly || EXPLAIN.test(sql)) this.#explain();
    else this.#rows = ask(sql);
    this.tab = tab === "Chart" ? tab : "Table";
  }

  get isRunning() {
    return Boolean(this.#rows?.isRunning || this.#plan?.isRunning);
  }

  cancel() {
    this.#rows?.cancel();
    this.#plan?.cancel();
  }

  /** @param {() => void} runPartial */
  draw(runPartial) {
    const content = this.#rows
      ? awaited(this.#rows, (answer) => this.#answer(answer), runPartial)
      : awaited(this.#explain(), (plan) => [
          h("header", h("div", h("h2", "Plan"), h("p.note", "The query has not been run."))),
          planSteps(plan),
        ]);
    return h("section.card", { "aria-label": "Answer" }, content);
  }

  /** @param {Answer} answer */
  #answer(answer) {
    const { elapsed_ms, link_bytes } = answer.stats;
    const summary = `${plural(answer.rows.length, "row")} in ${span(elapsed_ms / 1000)} · ${bytes(link_bytes)} on the links`;
    return [
      h("div", { role: "alert" }, caveats(answer)),
      h(
        "div.toolbar.tabbed",
        h(
          "div.tabs",
          { role: "tablist", "aria-label": "Views of the answer" },
          TABS.map((tab) => this.#tabButton(tab)),
        ),
        h(
          "div.tools",
          h("span.note", { role: "status" }, summary),
          h("button", { onclick: () => download(answer) }, "Download CSV"),
        ),
      ),
      h("div", { role: "tabpanel", "aria-label": this.tab }, this.#panel(answer)),
    ];
  }

  /** @param {Answer} answer */
  #panel(answer) {
    if (this.tab === "Plan") return awaited(this.#explain(), planSteps);
    if (this.tab === "Bytes by site") return bytesBySite(answer);
    if (!answer.rows.length) {
      const isRecent = RECENT.test(this.#rows?.sql ?? "");
      return empty(
        "The query gave no rows.",
        isRecent ? "It counts time from now, and the rows may be older." : "",
      );
    }
    return this.tab === "Chart"
      ? (this.#chart ??= new Chart(answer, this.#redraw)).draw()
      : (this.#grid ??= new Grid(answer, this.#redraw)).draw();
  }

  /** @param {string} tab */
  #tabButton(tab) {
    const isChosen = tab === this.tab;
    const onclick = () => {
      this.tab = tab;
      this.#redraw();
    };
    /** @param {KeyboardEvent & { target: HTMLElement }} event */
    const onkeydown = ({ key, target }) => {
      const next = { ArrowLeft: target.previousSibling, ArrowRight: target.nextSibling }[key];
      if (!(next instanceof HTMLElement)) return;
      next.focus();
      next.click();
    };
    const state = { "aria-selected": String(isChosen), tabindex: isChosen ? 0 : -1 };
    return h("button", { role: "tab", ...state, onclick, onkeydown }, tab);
  }
}

/**
 * @param {Asking} asking
 * @param {(answer: Answer) => Child} draw
 * @param {() => void} [runPartial]
 * @returns {Child}
 */
function awaited({ answer, problem, wasCancelled }, draw, runPartial) {
  if (answer) return draw(answer);
  if (!problem) return h("p.empty", { role: "status", "aria-busy": "true" }, "Running…");
  if (wasCancelled) return empty("The query was cancelled.");
  const lacksSites = Boolean(problem.facts.missing_sites?.length);
  const lead = problem.privateAt
    ? `A privacy rule at ${problem.privateAt} forbids this query.`
    : "The query failed.";
  return h(
    "div",
    { role: "alert" },
    notice(
      "bad",
      lacksSites ? "Some sites cannot answer." : lead,
      h("p.cause", prose(problem.message)),
      lacksSites && runPartial && h("button", { onclick: runPartial }, "Run without them"),
    ),
  );
}
