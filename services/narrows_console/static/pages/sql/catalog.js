// @ts-check
// The streams and their columns, with queries to start from.

/** @import { Column, Holding } from "../../core/answers.js" */
/** @import { View } from "../../core/view.js" */
import { h } from "../../core/dom.js";
import { plural } from "../../core/format.js";
import { HOLDINGS } from "../../core/sources.js";
import { isNumber, quoted, typeOf } from "../../core/sql.js";
import { href } from "../../core/view.js";
import { finder } from "../../parts/controls.js";
import { card, empty } from "../../parts/pieces.js";
import { shown } from "../../parts/reading.js";
import { MAX_ROWS, leftOut } from "../../parts/table.js";

/** @type {string | undefined} */
let opened;

/** @param {View} view */
export function catalog(view) {
  const { box, matches } = finder(view, "Find a stream");
  return card(
    { title: "Streams" },
    shown(view.live.read(HOLDINGS), ({ streams }) => {
      if (!streams.length)
        return empty("There are none yet.", "Load a file with `narrows import`.");
      const listed = streams.filter((one) => matches(one.name));
      opened ??= streams[0].key;
      return [
        box,
        h(
          "ul.catalog",
          listed.slice(0, MAX_ROWS).map((one) => entry(view, one)),
        ),
        listed.length ? leftOut(MAX_ROWS, listed.length) : empty("No stream matches."),
      ];
    }),
  );
}

/**
 * @param {View} view
 * @param {Holding} stream
 */
function entry(view, { name, key, columns, sites }) {
  const isOpen = key === opened;
  const onclick = () => {
    opened = isOpen ? "" : key;
    view.redraw();
  };
  const latest = `SELECT *\nFROM ${quoted(name)}\nORDER BY time DESC\nLIMIT 100`;
  return h(
    "li",
    h(
      "button",
      { onclick, "aria-expanded": String(isOpen) },
      h("span", name),
      h("span.note", plural(sites.length, "site")),
    ),
    isOpen &&
      h(
        "ul",
        columns.map((one) => h("li", column(name, one), h("span.type", typeOf(one)))),
        h("li", h("a", { href: href("sql", { sql: latest }) }, "Query its latest rows")),
      ),
  );
}

/**
 * @param {string} stream
 * @param {Column} one
 */
function column(stream, one) {
  if (!isNumber(one)) return h("span", one.name);
  const sql = [
    `SELECT time_bucket(INTERVAL 1 MINUTE, time) AS minute, _site, avg(${quoted(one.name)}) AS mean`,
    `FROM ${quoted(stream)}`,
    "WHERE time > now() - INTERVAL 1 HOUR",
    "GROUP BY ALL",
    "ORDER BY ALL",
  ].join("\n");
  return h(
    "a",
    { href: href("sql", { sql }), title: "Query its mean over the last hour" },
    one.name,
  );
}
