// @ts-check
// Every way in which an answer is less than whole, fresh and exact.

/** @import { Answer, AnswerSource } from "../../core/answers.js" */
import { h } from "../../core/dom.js";
import { rough, some, span, time } from "../../core/format.js";
import { KEEPS_DIGITS, member } from "../../core/json.js";
import { notice } from "../../parts/pieces.js";

const MAX_LINES = 10;

/** @param {Answer} answer */
export function caveats(answer) {
  const { missing_sites: missing, as_of, sources = [] } = answer;
  const inexact = sources.filter((one) => one.use !== "exact");
  const isRounded = (/** @type {unknown} */ value) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return [
    missing.length > 0 &&
      notice(
        "warn",
        `Partial answer: ${some(missing)} did not answer.`,
        lines(missing.map((site) => completeness(site, member(answer.complete_until, site)))),
      ),
    answer.exact === false &&
      notice("warn", "This answer is not exact.", lines(inexact.map(inWords))),
    as_of &&
      notice("info", "Answered from replicas.", `It has every write up to ${time(as_of)} UTC.`),
    !KEEPS_DIGITS &&
      answer.rows.some((row) => row.some(isRounded)) &&
      notice(
        "warn",
        "This browser rounds integers past 2⁵³.",
        "Cast them to VARCHAR, or update it.",
      ),
  ];
}

/** @param {string[]} texts */
const lines = (texts) => texts.slice(0, MAX_LINES).map((text) => h("p", text));

/**
 * @param {string} site
 * @param {string | null | undefined} until
 */
function completeness(site, until) {
  return until
    ? `Replicas have the rows of ${site} up to ${time(until)} UTC. Later ones may be missing.`
    : `Any of the rows of ${site} may be missing.`;
}

/** @param {AnswerSource} source */
function inWords({ source, use, stream, sites = [], first, last, resolution_s, form, error }) {
  const effect = use === "left out" ? "Left out" : "Approximate";
  if (source === "sketch") {
    const bound = error === undefined ? "" : `, with an error of ${rough(error * 100)}%`;
    return `${effect}: a value is from a sketch of the kind ${form}${bound}.`;
  }
  const buckets = `buckets${resolution_s ? ` of ${span(resolution_s)}` : ""}`;
  const why = {
    expired: "have expired",
    coarsened: `are kept only in ${buckets}`,
    private: `are shared only in whole ${buckets}`,
    rollup: `were read in ${buckets}`,
  };
  const when = `${first ? ` from ${time(first)}` : ""}${last ? ` to ${time(last)}` : ""}`;
  return `${effect}: rows of ${stream} at ${some(sites)}${when} ${why[source]}.`;
}
