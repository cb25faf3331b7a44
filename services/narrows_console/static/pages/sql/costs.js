// @ts-check
// Where a query runs, and what it has put on each link.

/** @import { Answer } from "../../core/answers.js" */
import { h } from "../../core/dom.js";
import { capitalised, count, percent, plural } from "../../core/format.js";
import { asText } from "../../core/json.js";
import { bar, empty } from "../../parts/pieces.js";
import { table } from "../../parts/table.js";

/** @param {Answer} plan The answer to EXPLAIN */
export function planSteps(plan) {
  const steps = plan.rows.map((row) => {
    const [step, places, sql] = row.map(asText);
    return h(
      "li",
      h("p", h("strong", capitalised(step)), h("span.note", " runs at "), places),
      h("pre", sql),
    );
  });
  return h("ol.plan", steps);
}

/** @param {Answer} answer */
export function bytesBySite({ stats }) {
  const links = Object.entries(stats.link_bytes_by_site ?? {}).sort((a, b) => b[1] - a[1]);
  if (!links.length) return empty("No other site was asked.", "This query put nothing on a link.");
  const [most, copied] = [links[0][1], stats.partitions_replicated];
  return [
    table(links, [
      ["Site", ([site]) => site],
      ["Bytes", ([, size]) => count(size), "number"],
      ["Share", ([, size]) => percent(size / Math.max(1, stats.link_bytes)), "number"],
      ["Against the largest", ([, size]) => bar(["query", size / most]), "wide"],
    ]),
    h(
      "p.foot",
      "Each figure is both directions of a direct child's link, and includes the sites below it. ",
      copied > 0 &&
        `The query also copied ${plural(copied, "partition")}, which later ones read here.`,
    ),
  ];
}
