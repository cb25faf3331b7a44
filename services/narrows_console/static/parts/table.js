// @ts-check
// A table of things, one to a row.

/** @import { Child } from "../core/dom.js" */
import { h } from "../core/dom.js";
import { count } from "../core/format.js";

export const MAX_ROWS = 200;

/**
 * @template T
 * @typedef {[heading: string, cell: (row: T) => Child, kind?: "number" | "time" | "wide" | "widest"]} Column
 */

/**
 * @template T
 * @param {T[]} rows
 * @param {Column<T>[]} columns
 * @param {{ isChosen?: (row: T) => boolean, short?: boolean }} [options] A short one scrolls.
 */
export function table(rows, columns, { isChosen, short } = {}) {
  const head = columns.map(([heading, , kind]) => h("th", { scope: "col", class: kind }, heading));
  const body = rows.slice(0, MAX_ROWS).map((row) =>
    h(
      "tr",
      { "aria-current": isChosen?.(row) && "true" },
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
    ),
  );
  return h(
    "div",
    h(
      "div.scroll",
      { class: short && "short" },
      h("table", h("thead", h("tr", head)), h("tbody", body)),
    ),
    leftOut(MAX_ROWS, rows.length),
  );
}

/**
 * Says so if a list was cut.
 * @param {number} most
 * @param {number} all
 */
export function leftOut(most, all, what = "") {
  return (
    all > most &&
    h("p.foot", `Showing the first ${count(most)} of ${count(all)} ${what}`.trim() + ".")
  );
}
