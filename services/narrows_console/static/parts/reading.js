// @ts-check
// Showing what was polled, and saying when it is absent or out of date.

/** @import { Child } from "../core/dom.js" */
/** @import { Reading } from "../core/live.js" */
import { h } from "../core/dom.js";
import { time } from "../core/format.js";
import { notice, prose } from "./pieces.js";

/**
 * @template T
 * @param {Reading<T>} reading
 * @param {(value: T) => Child} draw
 */
export function shown(reading, draw) {
  const { value, problem } = reading;
  return h(
    "div.reading",
    trouble(reading),
    value === undefined
      ? !problem && h("p.empty", { "aria-busy": "true" }, "Loading…")
      : h("div.content", { class: problem && "stale" }, draw(value)),
  );
}

/**
 * For a reading that only adds to a page.
 * @template T
 * @param {Reading<T>} reading
 */
export function trouble({ source, samples, problem }) {
  if (!problem) return null;
  const [last, why] = [samples.at(-1), prose(problem.message)];
  if (last) return notice("warn", `Stale: ${source.what} as of ${time(last.at)} UTC.`, why);
  return problem.status === 403
    ? notice("info", `This token may not see ${source.what}.`, why)
    : notice("bad", `Cannot show ${source.what}.`, why);
}
