// @ts-check
// This site's triggers, and what has fired here and below.

/** @import { Firing, Trigger } from "../core/answers.js" */
/** @import { View } from "../core/view.js" */
import { h } from "../core/dom.js";
import { NONE, count, plural, some, time } from "../core/format.js";
import { asText } from "../core/json.js";
import { FIRINGS, LATEST, TRIGGERS } from "../core/sources.js";
import { finder } from "../parts/controls.js";
import { badge, card, empty, state } from "../parts/pieces.js";
import { shown } from "../parts/reading.js";
import { table } from "../parts/table.js";

const MAX_PAIRS = 6;

/** @param {View} view */
export function triggersPage(view) {
  const { box, matches } = finder(view, "Find a trigger");
  const installed = view.live.read(TRIGGERS);
  const tools = Boolean(installed.value?.triggers.length) && box;
  return [
    card(
      {
        title: "Triggers",
        note: "Those of this site. Any that are failing or firing come first.",
        tools,
      },
      shown(installed, ({ triggers }) =>
        triggers.length
          ? triggerTable(triggers.filter((one) => matches(one.name)))
          : empty(
              "This site has no triggers.",
              "A trigger watches a stream for a condition. Install one with `PUT /v1/triggers/NAME`.",
            ),
      ),
    ),
    card(
      { title: "Firings", note: `The latest ${LATEST} to arrive, from this site and all below it` },
      shown(view.live.read(FIRINGS), ({ firings }) =>
        firings.length ? firingTable([...firings].reverse()) : empty("Nothing has fired."),
      ),
    ),
  ];
}

/** @param {Trigger[]} triggers */
function triggerTable(triggers) {
  if (!triggers.length) return empty("No trigger matches.");
  const urgency = (/** @type {Trigger} */ { status }) =>
    status.error || status.delivery_error ? 2 : status.firing ? 1 : 0;
  return table(
    triggers.sort((a, b) => urgency(b) - urgency(a)),
    [
      ["Trigger", (one) => h("strong", one.name)],
      ["State", triggerState],
      ["Stream", (one) => one.spec.stream],
      ["Fires", condition, "wide"],
      ["Tells", receivers],
    ],
    { short: true },
  );
}

/** @param {Trigger} trigger */
function triggerState({ status }) {
  const missing = status.missing_columns ?? [];
  if (status.state === "failed") return state("bad", "Failed", status.error);
  if (status.firing) return badge("bad", `Firing for ${count(status.firing)} series`);
  if (status.state === "pending") return badge("idle", "Starting");
  if (status.stream_exists === false)
    return state("idle", "Waiting", "The stream does not exist yet");
  if (missing.length) return state("idle", "Waiting", `The stream lacks ${some(missing)}`);
  return badge("good", "At rest");
}

/** @param {Trigger} trigger */
function condition({ spec }) {
  if (spec.relay) return spec.relay === "*" ? "With any trigger below" : `With ${spec.relay} below`;
  const terms = [
    spec.where && `only where ${spec.where}`,
    spec.window && `over windows of ${spec.window}`,
    spec.hold && `once it has held for ${spec.hold}`,
    spec.each && "for each row",
    spec.clear && `until ${spec.clear}`,
  ];
  return [
    spec.silent ? `After ${spec.silent} of silence` : h("code", spec.when),
    h("p.note", terms.filter(Boolean).join(", ")),
  ];
}

/** @param {Trigger} trigger */
function receivers({ spec, status }) {
  const names = [
    spec.controller && "the controller",
    spec.webhook && "a webhook",
    spec.into && `the stream ${spec.into}`,
  ];
  const waiting = `${plural(status.queued ?? 0, "firing")} waiting`;
  return [
    names.filter(Boolean).join(", ") || NONE,
    status.delivery_error && state("warn", waiting, status.delivery_error),
  ];
}

/** @param {Firing[]} firings */
function firingTable(firings) {
  return table(
    firings,
    [
      ["Time (UTC)", (one) => time(one.time), "time"],
      [
        "State",
        (one) => (one.state === "firing" ? badge("bad", "Fired") : badge("good", "Resolved")),
      ],
      ["Trigger", (one) => one.trigger],
      ["Site", (one) => one.site],
      ["Series", (one) => pairs(one.series)],
      ["Values", (one) => pairs(one.values), "wide"],
    ],
    { short: true },
  );
}

/** @param {Record<string, unknown>} values */
function pairs(values) {
  const all = Object.entries(values);
  const listed = all
    .slice(0, MAX_PAIRS)
    .map(([name, value]) => h("span", h("span.note", `${name} `), asText(value)));
  const rest = all.length - MAX_PAIRS;
  return all.length ? h("div.pairs", listed, rest > 0 && h("span.note", `and ${rest} more`)) : NONE;
}
