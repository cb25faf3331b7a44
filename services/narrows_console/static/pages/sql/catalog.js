// @ts-check
// What a query can read, with queries to start from.

/** @import { Column, Holding, ReferenceTable } from "../../core/answers.js" */
/** @import { Child } from "../../core/dom.js" */
/** @import { View } from "../../core/view.js" */
import { h } from "../../core/dom.js";
import { plural } from "../../core/format.js";
import { HOLDINGS, TABLES } from "../../core/sources.js";
import { isNumber, quoted, typeOf } from "../../core/sql.js";
import { hrefWith } from "../../core/view.js";
import { finder } from "../../parts/controls.js";
import { card, empty } from "../../parts/pieces.js";
import { shown } from "../../parts/reading.js";
import { MAX_ROWS, leftOut } from "../../parts/table.js";

// As in narrows.model.system_tables.
const SYSTEM_TABLES = [
  ["system.sites", "Each site below, and whether it is connected"],
  ["system.streams", "Each stream at each site"],
  ["system.partitions", "Each partition and replica here"],
  ["system.link_use", "The bytes on each link, by purpose"],
];

/** @type {string | undefined} The name of the stream or table whose columns are shown */
let opened;

/** @param {View} view */
export function catalog(view) {
  const { box, matches } = finder(view, "Find a stream or table");
  const system = SYSTEM_TABLES.filter(([name]) => matches(name));
  return card(
    { title: "Streams and tables" },
    box,
    shown(view.live.read(HOLDINGS), ({ streams }) => {
      if (!streams.length)
        return empty("There are no streams yet.", "Load a file with `narrows import`.");
      const listed = streams.filter((one) => matches(one.name));
      opened ??= streams[0].name;
      return listed.length
        ? group("Streams", listed, (one) => streamEntry(view, one))
        : empty("No stream matches.");
    }),
    shown(view.live.read(TABLES), ({ tables }) =>
      group(
        "Reference tables",
        tables.filter((one) => matches(one.table)),
        (one) => tableEntry(view, one),
      ),
    ),
    group("System tables", system, ([name, title]) =>
      h("li", h("a", { href: toEditor(`SELECT * FROM ${name}`), title }, name)),
    ),
  );
}

/**
 * @template T
 * @param {string} title
 * @param {T[]} items
 * @param {(item: T) => Element} draw
 */
function group(title, items, draw) {
  return (
    items.length > 0 &&
    h(
      "div.group",
      h("h3", title),
      h("ul.catalog", { "aria-label": title }, items.slice(0, MAX_ROWS).map(draw)),
      leftOut(MAX_ROWS, items.length),
    )
  );
}

/**
 * @param {View} view
 * @param {Holding} stream
 */
function streamEntry(view, { name, columns, sites }) {
  const href = toEditor(`SELECT *\nFROM ${quoted(name)}\nORDER BY time DESC\nLIMIT 100`);
  return entry(view, name, plural(sites.length, "site"), () => [
    columns.map((one) => column(one, isNumber(one) && meanOf(name, one))),
    h("li", h("a", { href }, "Query its latest rows")),
  ]);
}

/**
 * @param {View} view
 * @param {ReferenceTable} table
 */
function tableEntry(view, { table, columns, rows }) {
  return entry(view, table, plural(rows, "row"), () => [
    columns.map((one) => column(one)),
    h("li", h("a", { href: toEditor(`SELECT * FROM ${quoted(table)}`) }, "Query its rows")),
  ]);
}

/**
 * @param {View} view
 * @param {string} name
 * @param {string} note
 * @param {() => Child} content
 */
function entry(view, name, note, content) {
  const isOpen = name === opened;
  const onclick = () => {
    opened = isOpen ? "" : name;
    view.redraw();
  };
  return h(
    "li",
    h(
      "button",
      { onclick, "aria-expanded": String(isOpen) },
      h("span", name),
      h("span.note", note),
    ),
    isOpen && h("ul", content()),
  );
}

/**
 * @param {Column} one
 * @param {Element | false} [link]
 */
const column = (one, link) => h("li", link || h("span", one.name), h("span.type", typeOf(one)));

/**
 * @param {string} stream
 * @param {Column} field
 */
function meanOf(stream, { name }) {
  const sql = [
    `SELECT time_bucket(INTERVAL 1 MINUTE, time) AS minute, _site, avg(${quoted(name)}) AS mean`,
    `FROM ${quoted(stream)}`,
    "WHERE time > now() - INTERVAL 1 HOUR",
    "GROUP BY ALL",
    "ORDER BY ALL",
  ].join("\n");
  return h("a", { href: toEditor(sql), title: "Query its mean over the last hour" }, name);
}

/** @param {string} sql */
const toEditor = (sql) => hrefWith({ sql });
