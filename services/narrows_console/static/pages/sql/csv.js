// @ts-check
// An answer as the API's CSV would have it, made from the rows in hand so that no link pays twice.

/** @import { Answer } from "../../core/answers.js" */
import { h } from "../../core/dom.js";
import { asText } from "../../core/json.js";

// As in narrows.model.names.
const FORMULA = /^[=+\-@\t\r]/;
const PLAIN_NUMBER = /^[+-]?[0-9.]+([eE][+-]?[0-9]+)?$/;
const NEEDS_QUOTES = /^$|[",\r\n]/;
const KEEP_MS = 60_000;

/** @param {Answer} answer */
export function download(answer) {
  const rows = [answer.columns.map((one) => one.name), ...answer.rows];
  const lines = rows.map((row) => `${row.map(cell).join(",")}\n`);
  const address = URL.createObjectURL(new Blob(lines, { type: "text/csv;charset=utf-8" }));
  // The file leaves the page's warnings behind, so its name carries them.
  const name = [
    "answer",
    answer.missing_sites.length && "partial",
    answer.exact === false && "inexact",
  ];
  const link = h("a", { href: address, download: `${name.filter(Boolean).join("-")}.csv` });
  link.dispatchEvent(new MouseEvent("click"));
  setTimeout(() => URL.revokeObjectURL(address), KEEP_MS);
}

/** @param {unknown} value */
function cell(value) {
  if (value === null) return "";
  const text = asText(value);
  const safe = FORMULA.test(text) && !PLAIN_NUMBER.test(text) ? `'${text}` : text;
  return NEEDS_QUOTES.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}
