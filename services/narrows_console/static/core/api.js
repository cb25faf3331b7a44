// @ts-check
// Calls to the public API of the site that served the page. Nothing else uses the network.

/** @import { Answer } from "./answers.js" */
import { parseExactly } from "./json.js";

const MAX_ANSWER_BYTES = 32 * 2 ** 20;
const TOKEN_KEY = "narrows-token";

/** With the prefix of any proxy. */
export const SITE_URL = new URL("../", location.href).href.slice(0, -1);

/** It lasts as long as the tab, and is never in an address or a cookie. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ secret) => sessionStorage.setItem(TOKEN_KEY, secret),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

export class Problem extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {string} detail The cause and the remedy
   * @param {{ missing_sites?: string[], site?: string, rule?: unknown }} facts
   */
  constructor(status, detail, facts = {}) {
    super(detail);
    this.status = status;
    this.facts = facts;
  }

  /** The site whose privacy rule has refused the query. */
  get privateAt() {
    return this.status === 403 && this.facts.rule ? this.facts.site : undefined;
  }
}

/**
 * The text of a successful answer. Throws a Problem.
 * @param {string} service The one that has the route
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {object} [body] Makes it a POST
 */
export async function call(service, path, signal, body) {
  try {
    const response = await fetch(`${SITE_URL}/${path}`, {
      method: body ? "POST" : "GET",
      headers: { accept: "application/json", ...credentials() },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal,
    });
    const text = await read(response);
    if (!response.ok) throw refusal(service, response.status, text);
    return text;
  } catch (error) {
    if (error instanceof Problem) throw error;
    if (!signal.aborted) throw new Problem(0, "The site does not answer.");
    const isLate = signal.reason.name === "TimeoutError";
    throw new Problem(0, isLate ? `The ${service} gives no answer in time.` : "It was cancelled.");
  }
}

/**
 * @param {{ sql: string } & Record<string, unknown>} question
 * @param {AbortSignal} signal Aborting cancels the query at every site.
 * @returns {Promise<Answer>}
 */
export async function query(question, signal) {
  const text = await call("datastore", "v1/query", signal, question);
  const { rows, ...facts } = parseExactly(text);
  return { ...JSON.parse(JSON.stringify(facts)), rows };
}

/**
 * @param {unknown} error
 * @returns {Problem}
 */
export function asProblem(error) {
  if (error instanceof Problem) return error;
  return new Problem(0, `The answer is not one from narrows: ${error}`);
}

/** @returns {Record<string, string>} */
function credentials() {
  const secret = token.get();
  if (!secret) return {};
  // A header is bytes, and the site reads them as UTF-8.
  return { authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(secret))}` };
}

/** @param {Response} response */
async function read(response) {
  if (Number(response.headers.get("content-length")) > MAX_ANSWER_BYTES) {
    await response.body?.cancel();
    throw new Problem(
      413,
      `The answer is over ${MAX_ANSWER_BYTES / 2 ** 20} MiB, which is too much for the console. ` +
        "Ask for less, or use `narrows export`.",
    );
  }
  return response.text();
}

/**
 * @param {string} service
 * @param {number} status
 * @param {string} text
 */
function refusal(service, status, text) {
  // No route that the console calls has another cause for this.
  if (status === 404) {
    const remedy = "If it has a process of its own, open the console through the site's proxy.";
    return new Problem(status, `No ${service} service runs at this address. ${remedy}`);
  }
  try {
    const { detail, ...facts } = JSON.parse(text);
    if (typeof detail === "string") return new Problem(status, detail, facts);
  } catch {
    // A proxy has answered in the service's place.
  }
  return new Problem(status, `The ${service} service does not answer (HTTP ${status}).`);
}
