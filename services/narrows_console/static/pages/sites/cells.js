// @ts-check
// A site's link, budget and health in a few words, for the tree and for its details.

/** @import { Link, Period } from "../../core/answers.js" */
/** @import { Branch } from "./tree.js" */
import { h } from "../../core/dom.js";
import { NONE, bytes, percent, some, span, time } from "../../core/format.js";
import { badge, bar, state } from "../../parts/pieces.js";
import { degradedAt } from "./tree.js";

export const PURPOSE_NAMES = {
  control: "Control",
  query: "Queries",
  pipeline: "Pipelines",
  replication: "Copies",
};

// Five reports at the default interval.
const STALE_AFTER_S = 300;

/** @param {Branch} branch */
export function linkState({ link, above, reachable, parent, depth }) {
  if (!link) return h("span.note", "No parent");
  if (above && !above.reachable) return state("idle", "Unknown", `${above.name} is out of reach`);
  if (link.stopped.includes("control")) return state("bad", "Hung up", "Its budget is spent");
  if (depth === 0 && !link.connected) return state("bad", "Down", link.error);
  if (!reachable) {
    return state("bad", "Down", link.last_contact && `Last heard ${time(link.last_contact)}`);
  }
  if (link.stopped.includes("query"))
    return state("bad", "Queries stopped", "Too little budget is left");
  if (link.stopped.includes("pipeline"))
    return state("warn", "Pipelines paused", "By its budget, as are copies");
  if (link.stopped.length) return state("warn", "Copies paused", "By its budget or its hours");
  return state("good", "Connected", depth === 0 && `To ${parent}`);
}

/** @param {Branch} branch */
export function budgetState({ link, depth, parent }) {
  if (!link) return NONE;
  if (depth > 1) return h("span.note", `Known at ${parent}`);
  const [period] = [...(link.budget?.periods ?? [])].sort(
    (a, b) => Number(!a.exhausted_at) - Number(!b.exhausted_at) || shareUsed(b) - shareUsed(a),
  );
  return period ? budgetUse(period, link) : h("span.note", "No budget");
}

/**
 * @param {Period} period
 * @param {Link} link
 */
export function budgetUse(period, link) {
  const { limit_bytes, name, exhausted_at } = period;
  const share = shareUsed(period);
  // The reserve for control can stop queries at half of a budget, long before its forecast end.
  // Where there are two budgets, the API does not say which has.
  const isAtReserve = link.stopped.includes("query") && link.budget?.periods.length === 1;
  const tone =
    share >= 0.95 || isAtReserve ? "bad" : share >= 0.8 || exhausted_at ? "warn" : "good";
  const outlook = isAtReserve
    ? "The rest is kept for control"
    : exhausted_at && `Runs out ${time(exhausted_at).slice(0, -3)}`;
  return h(
    "div.gauge",
    h("span", percent(share), h("span.note", ` of ${bytes(limit_bytes)} a ${name}`)),
    bar([tone, share]),
    outlook && share < 1 && h("p.note", outlook),
  );
}

/** @param {Branch} branch */
export function health(branch) {
  const { report, reachable } = branch;
  if (report === undefined) return NONE;
  if (!report) return badge("idle", "No report");
  if (!reachable || report.age_s > STALE_AFTER_S) {
    return state("idle", "Stale", `Reported ${span(Math.max(1, report.age_s))} ago`);
  }
  const degraded = degradedAt(branch);
  return degraded.length ? state("warn", "Degraded", some(degraded)) : badge("good", "Healthy");
}

/** @param {Period} period */
const shareUsed = (period) => period.used_bytes / period.limit_bytes;
