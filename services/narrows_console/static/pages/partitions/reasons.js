// @ts-check
// Why a stream's files are here, and what would bring more.

/** @import { Copy, Holding, Stance, Usage } from "../../core/answers.js" */
/** @import { View } from "../../core/view.js" */
/** @import { File, Mark } from "./marks.js" */
import { h } from "../../core/dom.js";
import {
  NONE,
  bytes,
  capitalised,
  count,
  plural,
  rough,
  some,
  span,
  time,
} from "../../core/format.js";
import { greatest } from "../../core/lists.js";
import { LATEST, decisionsOn } from "../../core/sources.js";
import { hrefWith } from "../../core/view.js";
import { badge, card, empty, facts, notice } from "../../parts/pieces.js";
import { shown } from "../../parts/reading.js";
import { table } from "../../parts/table.js";

const LOST = {
  archived: "Its site has lost these rows, so this archive answers for them.",
  returning: "Its site has lost these rows, and they are on their way back to it.",
  retired: "Its site is retired, so this archive answers for its rows.",
  orphaned: "Its site has lost these rows. This copy is kept, and not read.",
};

/**
 * @param {View} view
 * @param {Holding} stream
 * @param {Mark} mark
 * @param {File} file One of the mark's
 */
export function chosenCard(view, stream, { files }, file) {
  const whole = { from: files[0].start, to: greatest(files.map((one) => one.end)) };
  const others = files.length - 1;
  return card(
    {
      title: `${file.replica ? "Replica from" : "Partition of"} ${file.site}`,
      note: `${time(file.start)} to ${time(file.end)} UTC${others ? `. It shares its mark with ${plural(others, "other")}.` : ""}`,
      tools: [
        h("a", { href: hrefWith(whole) }, "Zoom in"),
        h("a", { href: hrefWith({ file: null }) }, "Close"),
      ],
    },
    file.state &&
      file.state !== "live" &&
      notice("warn", `${capitalised(file.state)}.`, LOST[file.state]),
    facts([
      ["Rows", count(file.rows)],
      ["On disk", bytes(file.bytes)],
      [file.replica ? "Recently read from it" : "Shipped up as results", bytes(file.read)],
      [
        "Form",
        file.resolution_s
          ? `${file.rollup ? "Rollup" : "Summary"} by ${span(file.resolution_s)}`
          : "Raw rows",
      ],
      ["Fields", file.replica && (file.lacks?.length ? `All but ${some(file.lacks)}` : "All")],
      ["Full copy at the parent", !file.replica && (file.atParent ? "Yes" : "No")],
    ]),
    file.replica &&
      shown(view.live.read(decisionsOn({ stream: stream.key, file: file.file })), ({ copies }) =>
        copies.length ? copyTable(copies) : empty("The record of this copy is no longer kept."),
      ),
    others > 0 && fileTable(files, file),
  );
}

/**
 * @param {View} view
 * @param {Holding} stream
 * @param {Usage[]} [usage] Of this stream
 */
export function policyCards(view, stream, usage) {
  const shipped = new Map(usage?.map((one) => [one.site, one.result_bytes]));
  const decisions = view.live.read(decisionsOn({ stream: stream.key }));
  const copies = decisions.value?.copies ?? [];
  return [
    card(
      { title: "When rows are copied", note: "The rule for this stream at each direct child" },
      shown(decisions, ({ streams }) =>
        !streams.length
          ? empty("No child has this stream now.")
          : table(
              streams,
              [
                ["Child", (one) => h("strong", one.site)],
                ["Strategy", (one) => one.strategy, "time"],
                ["Fields are copied", rule, "wide"],
                [
                  "Results cost",
                  (one) => (usage ? bytes(shipped.get(one.site) ?? 0) : NONE),
                  "number",
                ],
                ["Copies cost", (one) => bytes(one.copy_bytes), "number"],
                ["Copies saved", (one) => bytes(one.saved_bytes), "number"],
              ],
              { short: true },
            ),
      ),
    ),
    copies.length > 0 &&
      card(
        { title: "Copies", note: `The latest ${LATEST}` },
        shown(decisions, () => copyTable(copies)),
      ),
  ];
}

/** @param {Stance} stance */
function rule({ strategy, threshold, pins, notes }) {
  const pinned = pins
    ? [`also as ${plural(pins, "pin")} ${pins === 1 ? "asks" : "ask"}, whether read or not`]
    : [];
  const when =
    strategy === "replicate-all"
      ? "As soon as they are sealed"
      : threshold === null
        ? "Never for being read"
        : threshold === 0
          ? "At their first read"
          : `Once their results have cost ${threshold === 1 ? "" : `${rough(threshold)} times `}as much as a copy`;
  return [when, h("p.note", capitalised([...pinned, ...notes].join("; ")))];
}

/** @param {Copy[]} copies */
function copyTable(copies) {
  const what = (/** @type {Copy} */ one) =>
    one.rollup ? "A rollup" : some(one.fields, 8) || "Time and tags";
  return table(
    copies,
    [
      ["Copied (UTC)", (one) => [time(one.time), h("p.note", `From ${one.origin}`)], "time"],
      ["What, and why", (one) => [h("strong", what(one)), h("p.note", one.reason)], "widest"],
      ["Cost", (one) => bytes(one.copy_bytes), "number"],
      [
        "Saved",
        (one) => [bytes(one.saved_bytes), h("p.note", plural(one.reads, "read"))],
        "number",
      ],
      ["State", (one) => badge(one.state === "held" ? "good" : "idle", capitalised(one.state))],
    ],
    { short: true },
  );
}

/**
 * @param {File[]} files
 * @param {File} chosen
 */
function fileTable(files, chosen) {
  return table(
    files,
    [
      [
        "In this mark, from (UTC)",
        (one) => h("a", { href: hrefWith({ file: one.file }) }, time(one.start)),
        "time",
      ],
      ["To", (one) => time(one.end), "time"],
      ["Rows", (one) => count(one.rows), "number"],
      ["On disk", (one) => bytes(one.bytes), "number"],
      ["Read", (one) => bytes(one.read), "number"],
    ],
    { isChosen: (one) => one === chosen, short: true },
  );
}
