// @ts-check
// Chooses how to chart an answer, and lets the operator choose otherwise.

/** @import { Answer, Column } from "../../core/answers.js" */
/** @import { Child } from "../../core/dom.js" */
import { h } from "../../core/dom.js";
import { brief } from "../../core/format.js";
import { asText } from "../../core/json.js";
import { greatest, least } from "../../core/lists.js";
import { isNumber, isTime } from "../../core/sql.js";
import { select } from "../../parts/controls.js";
import { bar, empty } from "../../parts/pieces.js";
import { leftOut } from "../../parts/table.js";
import { plot } from "./plot.js";
import { finite, labeller } from "./series.js";

const MAX_BARS = 50;
/** In place of a column's number. */
const BARS = -1;

export class Chart {
  /** @type {(() => Child) | undefined} */
  #drawing;
  #answer;
  #redraw;
  #numbers;
  #times;
  #axes;

  /**
   * @param {Answer} answer
   * @param {() => void} redraw
   */
  constructor(answer, redraw) {
    this.#answer = answer;
    this.#redraw = redraw;
    this.#numbers = columnsThat(isNumber, answer);
    this.#times = columnsThat(isTime, answer);
    const [first, second] = this.#numbers.map(([n]) => n);
    const isAllNumbers = second !== undefined && answer.columns.every(isNumber);
    this.#axes = isAllNumbers
      ? { x: first, y: second }
      : { x: this.#times[0]?.[0] ?? BARS, y: first };
  }

  draw() {
    if (!this.#numbers.length) return empty("There is nothing to chart.", "No column has numbers.");
    const { x, y } = this.#axes;
    this.#drawing ??=
      x === BARS ? () => bars(this.#answer, y) : plot(this.#answer, x, y, this.#redraw);
    /** @type {[number, string][]} */
    const across = [...this.#times, ...this.#numbers, [BARS, "Each row, as a bar"]];
    return [
      h(
        "div.toolbar",
        select("Show", this.#numbers, y, (y) => this.#choose({ x, y })),
        select("Over", across, x, (x) => this.#choose({ x, y })),
      ),
      h("div", this.#drawing()),
    ];
  }

  /** @param {{ x: number, y: number }} axes */
  #choose(axes) {
    [this.#axes, this.#drawing] = [axes, undefined];
    this.#redraw();
  }
}

/**
 * @param {(column: Column) => boolean} test
 * @param {Answer} answer
 * @returns {[number, string][]}
 */
function columnsThat(test, answer) {
  return answer.columns.flatMap((one, n) => (test(one) ? [[n, one.name]] : []));
}

/**
 * @param {Answer} answer
 * @param {number} y A column's number
 */
function bars(answer, y) {
  const [rows, label] = [answer.rows.slice(0, MAX_BARS), labeller(answer)];
  const when = answer.columns.findIndex(isTime);
  /** @type {(row: unknown[], n: number) => string} */
  const name = (row, n) =>
    [when >= 0 && asText(row[when] ?? "NULL"), label(row)].filter(Boolean).join(" · ") ||
    `Row ${n + 1}`;
  const values = rows.map((row) => finite(row[y]) || 0);
  const [low, high] = [Math.min(0, least(values)), Math.max(0, greatest(values))];
  const items = rows.map((row, n) =>
    h(
      "li",
      h("span", name(row, n)),
      bar(
        ["gap", (Math.min(0, values[n]) - low) / (high - low)],
        ["query", Math.abs(values[n]) / (high - low)],
      ),
      h("span.number", brief(asText(row[y] ?? "NULL"))),
    ),
  );
  return [h("ul.bars", items), leftOut(MAX_BARS, answer.rows.length, "rows")];
}
