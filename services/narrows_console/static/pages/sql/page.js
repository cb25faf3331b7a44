// @ts-check
// The SQL editor. What it holds outlasts a visit to another page, and it never runs by itself.

/** @import { View } from "../../core/view.js" */
import { Asking } from "../../core/asking.js";
import { h } from "../../core/dom.js";
import { choose } from "../../core/view.js";
import { checkbox, select } from "../../parts/controls.js";
import { card, empty } from "../../parts/pieces.js";
import { catalog } from "./catalog.js";
import { Outcome } from "./outcome.js";

/** @type {[number, string][]} */
const LINK_LIMITS = [
  [0, "Default"],
  [1e4, "10 kB"],
  [1e5, "100 kB"],
  [1e6, "1 MB"],
  [1e7, "10 MB"],
];
/** @type {[number, string][]} */
const STALENESS = [
  [0, "Fresh only"],
  [600, "Up to 10 min"],
  [3600, "Up to 1 h"],
  [86_400, "Up to 1 day"],
];

const draft = { sql: "", allowPartial: false, maxLinkBytes: 0, maxStalenessS: 0 };
/** The SQL that the address last had. */
let linked = "";
/** @type {Outcome | undefined} */
let outcome;

/** @param {View} view */
export function sqlPage(view) {
  const given = view.choices.get("sql");
  if (given !== null && given !== linked) {
    linked = draft.sql = given;
    outcome?.cancel();
    outcome = undefined;
  }
  const hint = "Write one SELECT in DuckDB's dialect, or start from a stream in the list.";
  return h(
    "div.workbench",
    h(
      "div.page",
      editor(view),
      outcome?.draw(() => change(view, { allowPartial: true }, run)) ??
        h("section.card", empty("No query has been run.", hint)),
    ),
    catalog(view),
  );
}

/** @param {View} view */
function editor(view) {
  const isRunning = outcome?.isRunning ?? false;
  return card(
    { title: "Query", note: "It reads this site and all below it as one database." },
    h("textarea.sql", {
      "aria-label": "SQL",
      placeholder: "SELECT _site, count(*) FROM pumps GROUP BY _site",
      spellcheck: "false",
      autocapitalize: "off",
      rows: 5,
      value: draft.sql,
      oninput: (event) => (draft.sql = event.target.value),
      onchange: () => keepInAddress(view),
      onkeydown: (event) => {
        if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
        event.preventDefault();
        run(view);
      },
    }),
    h(
      "div.toolbar",
      h(
        "button.primary",
        { onclick: () => run(view), "aria-keyshortcuts": "Control+Enter" },
        "Run",
        h("kbd", { "aria-hidden": "true" }, "Ctrl+Enter"),
      ),
      h("button", { onclick: () => run(view, { planOnly: true }) }, "Explain"),
      h("button", { onclick: () => outcome?.cancel(), disabled: !isRunning }, "Cancel"),
      h(
        "div.tools",
        checkbox("Allow a partial answer", draft.allowPartial, (allowPartial) =>
          change(view, { allowPartial }),
        ),
        select("Link limit", LINK_LIMITS, draft.maxLinkBytes, (maxLinkBytes) =>
          change(view, { maxLinkBytes }),
        ),
        select("Data age", STALENESS, draft.maxStalenessS, (maxStalenessS) =>
          change(view, { maxStalenessS }),
        ),
      ),
    ),
  );
}

/**
 * @param {View} view
 * @param {Partial<typeof draft>} changes
 * @param {(view: View) => void} [then]
 */
function change(view, changes, then = view.redraw) {
  Object.assign(draft, changes);
  then(view);
}

/** @param {View} view */
function keepInAddress(view) {
  linked = draft.sql;
  choose(view, { sql: draft.sql });
}

/** @param {View} view */
function run(view, { planOnly = false } = {}) {
  if (!draft.sql.trim()) return;
  const options = {
    // Even when false, so that a token's default cannot contradict the box.
    allow_partial: draft.allowPartial,
    max_link_bytes: draft.maxLinkBytes || undefined,
    max_staleness: draft.maxStalenessS || undefined,
  };
  const ask = (/** @type {string} */ sql) => new Asking({ sql, ...options }, view.redraw);
  const tab = outcome?.tab;
  outcome?.cancel();
  outcome = new Outcome(draft.sql, ask, view.redraw, { planOnly, tab });
  keepInAddress(view);
}
