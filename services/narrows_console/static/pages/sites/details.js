// @ts-check
// All that is known of one site and its link.

/** @import { Branch } from "./tree.js" */
import { h } from "../../core/dom.js";
import { bytes, count, span, time } from "../../core/format.js";
import { least } from "../../core/lists.js";
import { card, empty, facts, notice } from "../../parts/pieces.js";
import { table } from "../../parts/table.js";
import { PURPOSE_NAMES, budgetUse } from "./cells.js";
import { PURPOSES, figure } from "./tree.js";

/** @param {Branch} branch */
export function details(branch) {
  return h("div.pair", linkCard(branch), siteCard(branch));
}

/** @param {Branch} branch */
function linkCard({ name, parent, link, depth }) {
  const [title, meter] = [`Link of ${name}`, link?.link_bytes];
  if (!link) return card({ title }, empty("This site is the top of its tree, and has no uplink."));
  if (!meter) return card({ title }, empty(`${parent} has not reported this link.`));
  const periods = link.budget?.periods ?? [];
  const note =
    depth > 1 ? `As ${parent} last reported it, to two digits` : "Since it first connected";
  return card(
    { title, note },
    link.stopped.includes("query") && spent(name, parent),
    table(PURPOSES, [
      ["Purpose", (purpose) => PURPOSE_NAMES[purpose]],
      [`Up to ${parent ?? "its parent"}`, (purpose) => bytes(meter.up[purpose] ?? 0), "number"],
      ["Down", (purpose) => bytes(meter.down[purpose] ?? 0), "number"],
    ]),
    periods.length > 0 &&
      table(periods, [
        ["Budget", (period) => budgetUse(period, link)],
        ["Used, with packet overhead", (period) => bytes(period.used_bytes), "number"],
        ["Resets (UTC)", (period) => time(period.resets_at).slice(0, -3), "number"],
      ]),
  );
}

/**
 * @param {string} name
 * @param {string | null} parent
 */
function spent(name, parent) {
  // A site chooses its own name, and an admin may paste this into a shell.
  const command = `narrows allow ${/^\w[\w.-]*$/.test(name) ? name : "SITE"} SIZE --for SPAN`;
  return notice(
    "bad",
    "Its budget has no room for queries.",
    `Until it resets, an admin of ${parent ?? "its parent"} can run `,
    h("code", command),
    ".",
  );
}

/** @param {Branch} branch */
function siteCard(branch) {
  const { name, report, link, depth } = branch;
  const title = `Site ${name}`;
  if (report === undefined) return card({ title }, empty("The reports have not loaded."));
  if (!report) return card({ title }, empty("There is no report from this site."));
  const disks = Object.values(report.metrics.disk_free_bytes ?? {});
  const [lag, skew] = [figure(branch, "replication_lag_seconds"), link?.clock_skew_s];
  return card(
    {
      title,
      note: depth ? `As it reported ${span(Math.max(1, report.age_s))} ago` : "Its own figures",
    },
    facts([
      ["Rows since its start", count(figure(branch, "rows_written_total"))],
      ["Partitions", count(figure(branch, "partitions"))],
      ["Replicas held", bytes(figure(branch, "replica_bytes"))],
      ["Stored nowhere else", bytes(figure(branch, "uncopied_bytes"))],
      ["Disk free", disks.length > 0 && bytes(least(disks))],
      ["Copies are behind by", lag ? span(lag) : null],
      ["Clock skew", typeof skew === "number" && clock(skew)],
      ["Release", link?.version],
    ]),
  );
}

/** @param {number} skewS */
function clock(skewS) {
  if (Math.abs(skewS) < 1) return "Within 1 s";
  return `${span(Math.abs(skewS))} ${skewS > 0 ? "ahead" : "behind"}`;
}
