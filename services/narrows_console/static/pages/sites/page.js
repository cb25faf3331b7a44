// @ts-check
// The tree of sites, with what each link has carried and saved.

/** @import { View } from "../../core/view.js" */
/** @import { Branch } from "./tree.js" */
import { SITE_URL } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { NONE, bytes, count, percent, plural, rough, some, span } from "../../core/format.js";
import { greatest, sum } from "../../core/lists.js";
import { REPORTS, SITES } from "../../core/sources.js";
import { choose, hrefWith } from "../../core/view.js";
import { checkbox, finder } from "../../parts/controls.js";
import { bar, card, empty, legend, tile } from "../../parts/pieces.js";
import { shown, trouble } from "../../parts/reading.js";
import { table } from "../../parts/table.js";
import { PURPOSE_NAMES, budgetState, health, linkState } from "./cells.js";
import { details } from "./details.js";
import {
  PURPOSES,
  branchesOf,
  carriedBy,
  directChildren,
  needsAttention,
  pruned,
  savedBy,
} from "./tree.js";

/** @param {View} view */
export function sitesPage(view) {
  const reports = view.live.read(REPORTS);
  return [
    trouble(reports),
    shown(view.live.read(SITES), (sites) => {
      const branches = branchesOf(sites, reports.value);
      return [totals(branches), ...treeAndDetails(view, branches)];
    }),
  ];
}

/** @param {Branch[]} branches */
function totals(branches) {
  const [here, ...below] = branches;
  const links = below.length ? directChildren(branches) : here.link ? [here] : [];
  if (!links.length) return null;
  const down = below.filter((one) => !one.reachable).map((one) => one.name);
  const stopped = (below.length ? below : links)
    .filter((one) => one.link?.stopped.includes("query"))
    .map((one) => one.name);
  const alarm = down.length
    ? `Out of reach: ${some(down, 3)}`
    : stopped.length > 0 && `Queries stopped: ${some(stopped, 3)}`;
  const known = links.filter((one) => savedBy(one) !== undefined);
  const forwarding = sum(known.map((one) => one.forwarding));
  const carried = sum(known.map((one) => one.carried));
  const unknown = links.length - known.length;
  const ageS = Math.max(1, greatest(known.map((one) => one.report?.age_s ?? 0)));
  return h(
    "div.tiles",
    below.length
      ? tile(
          "Sites in reach",
          `${count(below.length - down.length)} of ${count(below.length)}`,
          alarm ? h("span.alarm", alarm) : `All below ${here.name}`,
        )
      : tile(
          "Uplink",
          here.link?.connected ? "Connected" : "Down",
          alarm ? h("span.alarm", "Its budget stops queries") : `To ${here.parent ?? "its parent"}`,
        ),
    tile(
      "Carried",
      bytes(sum(links.map((one) => one.carried))),
      `Both ways, on ${below.length ? plural(links.length, "direct link") : "the uplink"}`,
    ),
    tile(
      "Forwarding everything",
      known.length ? bytes(forwarding) : NONE,
      unknown
        ? `No figure for ${plural(unknown, "link")}`
        : `Estimated, from reports up to ${span(ageS)} old`,
    ),
    tile(
      "Saved",
      known.length ? bytes(forwarding - carried) : NONE,
      known.length > 0 && verdict(forwarding, carried),
    ),
  );
}

/**
 * @param {number} forwarding
 * @param {number} carried
 */
function verdict(forwarding, carried) {
  if (forwarding <= carried) return "Forwarding would have cost less so far";
  const times = forwarding / Math.max(1, carried);
  return times >= 2 ? `${rough(times)} times fewer bytes` : `${percent(1 - 1 / times)} fewer bytes`;
}

/**
 * @param {View} view
 * @param {Branch[]} branches
 */
function treeAndDetails(view, branches) {
  const { box, matches } = finder(view, "Find a site");
  const onlyTrouble = view.choices.has("trouble");
  const listed = pruned(
    branches,
    (one) => matches(one.name) && (!onlyTrouble || needsAttention(one)),
  );
  const chosen =
    branches.find((one) => one.name === view.choices.get("site")) ??
    listed.find((one) => one.link) ??
    branches[0];
  const most = greatest(branches.map((one) => one.carried ?? 0));
  const tools = branches.length > 1 && [
    checkbox("Only those in trouble", onlyTrouble, (on) =>
      choose(view, { trouble: on ? "1" : null }),
    ),
    box,
  ];
  const tree = card(
    { title: "Sites and their links", note: "Each row has the link to the site's parent.", tools },
    listed.length
      ? table(
          listed,
          [
            ["Site", name],
            ["Link", linkState],
            ["Carried", (one) => carriedCell(one, most)],
            ["If all were forwarded", (one) => bytes(one.forwarding), "number"],
            ["Saved", (one) => bytes(savedBy(one)), "number"],
            ["Budget", budgetState],
            ["Health", health],
          ],
          { isChosen: (one) => one === chosen, short: true },
        )
      : empty("No site matches."),
    most > 0
      ? legend(PURPOSES.map((purpose) => [purpose, PURPOSE_NAMES[purpose]]))
      : branches.length === 1 &&
          empty(
            "No site has connected to this one.",
            `Start one with \`narrows serve --parent ${SITE_URL}\`, or use \`narrows invite\`.`,
          ),
  );
  return [tree, details(chosen)];
}

/** @param {Branch} branch */
function name({ name, depth, parent }) {
  return h(
    "div.branch",
    { class: depth > 0 && "below", style: { "--depth": String(depth) } },
    h("a", { href: hrefWith({ site: name }) }, name),
    depth ? h("span.unseen", `, below ${parent}`) : h("span.note", " this site"),
  );
}

/**
 * @param {Branch} branch
 * @param {number} most
 */
function carriedCell({ carried, link, depth }, most) {
  if (carried === undefined) return NONE;
  /** @type {[string, number][]} */
  const parts = PURPOSES.map((purpose) => [purpose, carriedBy(link, [purpose]) / most]);
  return h("div.gauge", `${depth > 1 ? "about " : ""}${bytes(carried)}`, bar(...parts));
}
