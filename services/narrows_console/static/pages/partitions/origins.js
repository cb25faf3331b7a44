// @ts-check
// A site knows nothing of the rows that it has not copied. On request, a query finds their extent.

/** @import { Holding } from "../../core/answers.js" */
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
      problem && notice("bad", "The sites could not be asked.", prose(problem.message)),
      answer && caveats(answer),
      h(
        "div.toolbar",
        h("button", { onclick, disabled: isRunning }, "Show the rows at each site"),
        h("span.note", cost),
      ),
    ),
  };
}
