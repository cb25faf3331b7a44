// @ts-check
// The routes that the console polls. A site answers each from what it holds, so none of them puts
// a byte on a link. That is why `GET /v1/streams`, which asks the children, is not among them.

/** @import * as Api from "./answers.js" */
/** @import { Source } from "./live.js" */
import { parseExactly } from "./json.js";

export const LATEST = 50;

/**
 * @param {string} what
 * @param {string} service
 * @param {string} route
 * @param {number} everyS
 * @param {Record<string, string | number>} [parameters]
 * @returns {Source<any>}
 */
function source(what, service, route, everyS, parameters = {}) {
  const pairs = Object.entries(parameters).map(([name, value]) => [name, String(value)]);
  const path = `v1/${route}${pairs.length ? `?${new URLSearchParams(pairs)}` : ""}`;
  return { what, service, path, everyS, parse: JSON.parse };
}

/** @type {Source<Api.Status>} */
export const STATUS = source("the site's status", "narrows", "status", 5);

/** @type {Source<Api.Sites>} */
export const SITES = source("the links", "broker", "sites", 3);

/** @type {Source<Api.Reports>} */
export const REPORTS = source("savings and health", "manager", "reports", 5);

/** @type {Source<{ usage: Api.Usage[] }>} */
export const USAGE = source("the cost of results", "manager", "usage", 10);

/** @type {Source<{ streams: Api.Holding[] }>} */
export const HOLDINGS = source("the streams", "datastore", "replication/holdings", 10);

/** @type {Source<{ tables: Api.ReferenceTable[] }>} */
export const TABLES = source("the reference tables", "datastore", "tables", 10);

/** @type {(stream: string) => Source<Api.Partitions>} */
export const partitionsOf = (stream) =>
  source("the partitions", "datastore", "partitions", 10, { stream });

/** @type {(stream: string) => Source<Api.Heat>} */
export const heatOf = (stream) =>
  source("the reads of replicas", "datastore", "replication/heat", 10, { stream });

/** @type {(filter: { stream: string, file?: string }) => Source<Api.Decisions>} */
export const decisionsOn = (filter) =>
  source("the copies", "datastore", "replication/decisions", 10, { ...filter, limit: LATEST });

/** @type {Source<{ pipelines: Api.Pipeline[] }>} */
export const PIPELINES = { ...source("the pipelines", "analytics", "pipelines", 2), samples: 6 };

/** @type {Source<{ resources: Api.Share[] }>} */
export const SHARES = source(
  "the shares of pipelines from above",
  "manager",
  "resources/pipeline-share",
  10,
);

/** @type {Source<{ triggers: Api.Trigger[] }>} */
export const TRIGGERS = source("the triggers", "datastore", "triggers", 5);

/** @type {Source<{ firings: Api.Firing[] }>} */
export const FIRINGS = {
  ...source("the firings", "datastore", "firings", 3, { limit: LATEST }),
  parse: parseExactly,
};

/** @type {Source<Api.Control>} */
export const CONTROL = source("the actuators", "controller", "control", 2);

/** @type {Source<{ rules: Api.Rule[] }>} */
export const RULES = source("the rules", "controller", "rules", 10);

/** @type {(filter: { actuator?: string }) => Source<{ entries: Api.AuditEntry[] }>} */
export const auditOf = (filter) =>
  source("the audit log", "controller", "control/audit", 3, { ...filter, limit: LATEST });
