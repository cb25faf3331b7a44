// @ts-check
// Joins what the broker knows of the links with what the sites have reported. It draws nothing.

/** @import { Link, Purpose, Report, Reports, Sites } from "../../core/answers.js" */
import { member } from "../../core/json.js";
import { byName, grouped, sum } from "../../core/lists.js";

/** @type {Purpose[]} */
export const PURPOSES = ["control", "query", "pipeline", "replication"];

/**
 * A site, and the link to its parent.
 * @typedef {object} Branch
 * @property {string} name
 * @property {number} depth 0 for the site that serves the console
 * @property {Branch} [above]
 * @property {string | null} parent
 * @property {boolean} reachable
 * @property {Link} [link] Past a direct child, it is rounded and as old as its parent's report.
 * @property {Report | null} [report] Null if it has sent none, and absent while that is not known
 * @property {number} [carried]
 * @property {number} [forwarding] What the link would have carried, with every row forwarded
 */

/**
 * Each site, followed by those below it.
 * @param {Sites} sites
 * @param {Reports} [reports]
 */
export function branchesOf(sites, reports) {
  const reportOf = new Map(reports?.reports.map((one) => [one.site, one]));
  const names = new Set(sites.sites.map((one) => one.name));
  const below = grouped(sites.sites, (one) => (names.has(one.parent) ? one.parent : sites.site));
  /** @type {Branch[]} */
  const branches = [];

  /** @param {Branch} branch */
  function add(branch) {
    branches.push(branch);
    branch.report = reports && (reportOf.get(branch.name) ?? null);
    branch.carried = branch.link?.link_bytes ? carriedBy(branch.link) : undefined;
    const children = below.get(branch.name) ?? [];
    below.delete(branch.name);
    const told = new Map(branch.report?.children.map((one) => [one.name, one]));
    for (const site of children.sort((a, b) => byName(a.name, b.name))) {
      add({
        name: site.name,
        depth: branch.depth + 1,
        above: branch,
        parent: site.parent,
        reachable: site.connected,
        link: (branch.depth > 0 && told.get(site.name)) || site,
        forwarding: member(reports?.forwarding_bytes, site.name),
      });
    }
  }

  const link = sites.uplink ?? undefined;
  add({ name: sites.site, depth: 0, parent: link?.parent ?? null, reachable: true, link });
  const own = figure(branches[0], "forwarding_bytes_total");
  if (link && own !== undefined) {
    branches[0].forwarding = own + sum(directChildren(branches).map((one) => one.forwarding));
  }
  return branches;
}

/** @param {Branch[]} branches */
export const directChildren = (branches) => branches.filter((one) => one.depth === 1);

/**
 * The branches that are wanted, with all that lead to them.
 * @param {Branch[]} branches
 * @param {(branch: Branch) => boolean} isWanted
 */
export function pruned(branches, isWanted) {
  const kept = new Set(branches.filter(isWanted));
  for (const { above } of kept) if (above) kept.add(above);
  return branches.filter((one) => kept.has(one));
}

/**
 * @param {Link | undefined} link
 * @param {Purpose[]} purposes
 */
export function carriedBy(link, purposes = PURPOSES) {
  const meter = link?.link_bytes;
  return sum(purposes.flatMap((purpose) => [meter?.up[purpose], meter?.down[purpose]]));
}

/** @param {Branch} branch */
export function savedBy({ forwarding, carried }) {
  return forwarding === undefined || carried === undefined ? undefined : forwarding - carried;
}

/**
 * A reported metric that has no label.
 * @param {Branch} branch
 * @param {string} name
 */
export const figure = (branch, name) => branch.report?.metrics[name]?.[""];

/** @param {Branch} branch */
export function degradedAt(branch) {
  const flags = Object.entries(branch.report?.metrics.degraded ?? {});
  return flags.filter(([, isSet]) => isSet).map(([part]) => part);
}

/** @param {Branch} branch */
export function needsAttention(branch) {
  const { link, reachable } = branch;
  const isShort = link?.budget?.periods.some((one) => one.exhausted_at);
  const isCut = !reachable || link?.connected === false || link?.stopped.includes("query");
  return Boolean(isCut || isShort || degradedAt(branch).length);
}
