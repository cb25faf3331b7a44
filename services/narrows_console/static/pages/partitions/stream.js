// @ts-check
// One stream's map, over the period that the address names.

/** @import { Heat, Holding, Partitions } from "../../core/answers.js" */
/** @import { View } from "../../core/view.js" */
/** @import { Lane } from "./map.js" */
/** @import { Period } from "./marks.js" */
import { h } from "../../core/dom.js";
import { plural } from "../../core/format.js";
import { byName, greatest, grouped, least, sum } from "../../core/lists.js";
import { STATUS, heatOf, partitionsOf } from "../../core/sources.js";
import { hrefWith } from "../../core/view.js";
import { card, notice } from "../../parts/pieces.js";
import { shown, trouble } from "../../parts/reading.js";
import { leftOut } from "../../parts/table.js";
import { map } from "./map.js";
import { filesOf, marksOf } from "./marks.js";
import { origins } from "./origins.js";
import { chosenCard } from "./reasons.js";

const MAX_LANES = 50;
const MAX_TIME_MS = 8e15;
/** @type {[string, number][]} */
const RECENT = [
  ["30 days", 30 * 86_400_000],
  ["Day", 86_400_000],
  ["Hour", 3_600_000],
];

/**
 * @param {View} view
 * @param {Holding} stream
 */
export function streamCards(view, stream) {
  const [listed, heat] = [
    view.live.read(partitionsOf(stream.key)),
    view.live.read(heatOf(stream.key)),
  ];
  const asked = origins(view, stream);
  const { lanes, all, period } = laidOut(view, stream, asked.bySite, listed.value, heat.value);
  const marks = lanes.flatMap((lane) => lane.marks);
  const isChosen = (/** @type {{ file: string }} */ one) => one.file === view.choices.get("file");
  const mark = marks.find((one) => one.files.some(isChosen));
  const file = mark?.files.find(isChosen);
  const note =
    "The files that this site holds, by the time of their rows in UTC. Choose one to see why.";
  return [
    card(
      { title: `Map of ${stream.name}`, note, tools: all.start <= all.end && periods(view, all) },
      !listed.problem && trouble(heat),
      shown(listed, ({ open, set_aside }) => [
        h(
          "div",
          set_aside.map((one) =>
            notice("warn", `A copy from ${one.site} is set aside.`, one.reason),
          ),
        ),
        h("div", map(lanes.slice(0, MAX_LANES), period, mark)),
        leftOut(MAX_LANES, lanes.length, "sites, the most read first"),
        open.length > 0 &&
          h(
            "p.foot",
            `Not yet sealed here, and so not on the map: ${plural(open[0].rows, "row")}.`,
          ),
      ]),
      lanes.some((lane) => !lane.isOwn) && asked.control,
    ),
    mark && file && chosenCard(view, stream, mark, file),
  ];
}

/**
 * @param {View} view
 * @param {Holding} stream
 * @param {Map<string, Period & { rows: number }>} extents By site
 * @param {Partitions} [listed]
 * @param {Heat} [heat]
 */
function laidOut(view, stream, extents, listed, heat) {
  const files = filesOf(listed?.partitions ?? [], heat);
  const known = [...files, ...extents.values()];
  const all = {
    start: least(known.map((one) => one.start)),
    end: greatest(known.map((one) => one.end)),
  };
  const period = chosenPeriod(view) ?? all;
  const [here, bySite] = [view.live.read(STATUS).value?.site, grouped(files, (one) => one.site)];
  /** @type {Lane[]} */
  const lanes = [...new Set([...stream.sites, ...bySite.keys()])].map((site) => {
    const files = bySite.get(site) ?? [];
    return {
      site,
      isOwn: site === here,
      files,
      marks: marksOf(files, period),
      origin: extents.get(site),
    };
  });
  const read = (/** @type {Lane} */ lane) => sum(lane.files.map((one) => one.read + 1));
  const isCut = lanes.length > MAX_LANES;
  lanes.sort(
    (a, b) =>
      Number(b.isOwn) - Number(a.isOwn) || (isCut && read(b) - read(a)) || byName(a.site, b.site),
  );
  return { lanes, all, period };
}

/** @param {View} view */
function chosenPeriod({ choices }) {
  const [start, end] = ["from", "to"].map((name) => Number(choices.get(name) ?? NaN));
  return -MAX_TIME_MS < start && start <= end && end < MAX_TIME_MS ? { start, end } : undefined;
}

/**
 * Periods that end at the newest row, or now if a wrong clock has put that later.
 * @param {View} view
 * @param {Period} all
 */
function periods(view, all) {
  const [chosen, to] = [chosenPeriod(view), Math.min(all.end, Date.now())];
  /** @type {(text: string, isChosen: boolean, choices: Record<string, number | null>) => Element} */
  const link = (text, isChosen, choices) =>
    h("a", { href: hrefWith(choices), "aria-current": isChosen && "true" }, text);
  return h(
    "nav.segments",
    { "aria-label": "Period" },
    link("All", !chosen, { from: null, to: null }),
    RECENT.map(([text, ms]) =>
      link(text, chosen?.start === (chosen?.end ?? 0) - ms, { from: to - ms, to }),
    ),
  );
}
