// @ts-check
// A lane for each site, with its files as marks over time.

/** @import { Scale } from "../../parts/axis.js" */
/** @import { File, Mark, Period } from "./marks.js" */
import { h } from "../../core/dom.js";
import { bytes, plural, time } from "../../core/format.js";
import { greatest, sum } from "../../core/lists.js";
import { hrefWith } from "../../core/view.js";
import { axis, rules, timeScale } from "../../parts/axis.js";
import { legend } from "../../parts/pieces.js";
import { CELLS, heatLevel } from "./marks.js";

const HEAT = ["Cold", "Mild", "Warm", "Hot"];

const HEAT_MEANS =
  "Heat is the bytes of results that a file has sent up a link or, as a replica, kept off one. " +
  "A file is warm once they reach half its size, and hot at twice its size.";

/**
 * @typedef {object} Lane
 * @property {string} site
 * @property {boolean} isOwn
 * @property {File[]} files
 * @property {Mark[]} marks
 * @property {Period & { rows: number }} [origin] The rows at that site, if it has been asked
 */

/**
 * @param {Lane[]} lanes
 * @param {Period} shown
 * @param {Mark} [chosen]
 */
export function map(lanes, shown, chosen) {
  const hasTimes = shown.start <= shown.end;
  const scale = hasTimes ? timeScale(shown.start, shown.end) : { at: () => 0, ticks: [] };
  const files = lanes.flatMap((one) => one.files);
  /** @type {[string, string, boolean][]} */
  const others = [
    ["mark summary", "Summary", files.some(isSummary)],
    ["mark at-parent", "Also at the parent", files.some((one) => one.atParent)],
    ["mark archive", "Archive: its site no longer has the rows", files.some(isArchive)],
    ["origin", "Rows at the site", lanes.some((one) => one.origin)],
  ];
  /** @type {[string, string][]} */
  const keys = HEAT.map((meaning, level) => [`mark heat-${level}`, meaning]);
  for (const [kind, meaning, isUsed] of others) if (isUsed) keys.push([kind, meaning]);
  return [
    h(
      "div.map",
      lanes.map((one) => lane(one, scale, chosen)),
      hasTimes && axis(scale, "across"),
    ),
    hasTimes && legend(keys),
    hasTimes && h("p.foot.tight", HEAT_MEANS),
  ];
}

/**
 * @param {Lane} lane
 * @param {Scale} scale
 * @param {Mark} [chosen]
 */
function lane({ site, isOwn, files, marks, origin }, scale, chosen) {
  const held = `${plural(files.length, isOwn ? "partition" : "replica")}, ${bytes(sum(files.map((one) => one.bytes)))}`;
  const tracks = 1 + Math.max(0, greatest(marks.map((one) => one.track)));
  // Tab stops once in each lane, and the arrow keys move within it.
  const stop = marks.find((one) => one === chosen) ?? marks[0];
  const absent = isOwn ? "No rows are sealed yet" : "Not copied: its rows stay where they are";
  return h(
    "div.lane",
    { role: "group", "aria-label": site },
    h(
      "div.label",
      h("strong", site),
      isOwn && h("span.note", " this site"),
      origin && h("span.note", ` · ${plural(origin.rows, "row")}`),
      h("p.note", files.length ? held : "No files here"),
    ),
    h(
      "div.tracks",
      { style: { "--tracks": String(tracks) }, onkeydown: moveFocus },
      rules(scale, "across"),
      origin && h("span.origin", { style: extent(origin, scale) }),
      !files.length && h("span.absent", absent),
      marks.map((one) => mark(one, scale, one === chosen, one === stop)),
    ),
  );
}

/**
 * @param {Mark} mark
 * @param {Scale} scale
 * @param {boolean} isChosen
 * @param {boolean} isStop
 */
function mark({ files, track, start, end }, scale, isChosen, isStop) {
  const level = heatLevel(files);
  const what = plural(files.length, files[0].replica ? "replica" : "partition");
  const label = `${what}, ${time(start)} to ${time(end)}. ${HEAT[level]}.${files.some(isArchive) ? " Archive." : ""}`;
  const kinds = [
    files.every(isSummary) && "summary",
    files.some(isArchive) && "archive",
    files.every((one) => one.atParent) && "at-parent",
    scale.at(end) - scale.at(start) < 1 / CELLS && "slim",
  ];
  return h(`a.mark.heat-${level}`, {
    class: kinds.filter(Boolean).join(" "),
    href: hrefWith({ file: files[0].file }),
    title: label,
    "aria-label": label,
    "aria-current": isChosen && "true",
    tabindex: isStop ? 0 : -1,
    style: { ...extent({ start, end }, scale), "--track": String(track) },
  });
}

/**
 * @param {Period} period
 * @param {Scale} scale
 */
function extent({ start, end }, scale) {
  const [left, right] = [start, end].map((one) => Math.min(1, Math.max(0, scale.at(one))) * 100);
  return { left: `${left.toFixed(3)}%`, width: `${(right - left).toFixed(3)}%` };
}

/** @param {File} file */
const isSummary = (file) => file.resolution_s !== undefined;

/** @param {File} file */
const isArchive = (file) => (file.state ?? "live") !== "live";

/** @param {KeyboardEvent & { target: Element }} event */
function moveFocus(event) {
  const { previousElementSibling, nextElementSibling } = event.target;
  const next = { ArrowLeft: previousElementSibling, ArrowRight: nextElementSibling }[event.key];
  if (next instanceof HTMLAnchorElement) next.focus();
}
