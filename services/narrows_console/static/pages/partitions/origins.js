// @ts-check
// A site knows nothing of the rows that it has not copied. On request, a query finds their extent.

/** @import { Holding } from "../../core/answers.js" */
/** @import { Problem } from "../../core/api.js" */
/** @import { View } from "../../core/view.js" */
import { Asking } from "../../core/asking.js";
import { h } from "../../core/dom.js";
import { bytes } from "../../core/format.js";
import { asNumber, asText } from "../../core/json.js";
import { quoted } from "../../core/sql.js";
import { notice, prose } from "../../parts/pieces.js";
import { caveats } from "../sql/caveats.js";

/** @type {Asking | undefined} */
let asked;

/**
 * @param {View} view
 * @param {Holding} stream
 */
export function origins(view, stream) {
  const sql = `SELECT _site, min(time), max(time), count(*) FROM ${quoted(stream.name)} GROUP BY 1`;
  const { answer, problem, isRunning } = asked?.sql === sql ? asked : {};
  const onclick = () => {
    asked?.cancel();
    asked = new Asking({ sql, allow_partial: true }, view.redraw);
    view.redraw();
  };
  const extents = (answer?.rows ?? []).map(([site, start, end, rows]) => ({
    site: asText(site),
    start: Date.parse(asText(start)),
    end: Date.parse(asText(end)),
    rows: asNumber(rows),
  }));
  const cost = answer
    ? `That put ${bytes(answer.stats.link_bytes)} on the links.`
    : "This runs one query, and so uses the links.";
  return {
    bySite: new Map(extents.map((one) => [one.site, one])),
    control: h(
      "div",
      problem && failure(problem),
      answer && caveats(answer),
      h(
        "div.toolbar",
        h("button", { onclick, disabled: isRunning }, "Show the rows at each site"),
        h("span.note", cost),
      ),
    ),
  };
}

/** @param {Problem} problem */
function failure({ privateAt, message }) {
  return privateAt
    ? notice(
        "info",
        `This stream is private at ${privateAt}.`,
        "Its rows are never copied from there, and their range of time is not given out.",
      )
    : notice("bad", "The sites could not be asked.", prose(message));
}
