// @ts-check
// The controller's actuators and rules, and its decisions. The console sends no commands.

/** @import { Actuator, AuditEntry, Claim, Control, Rule } from "../core/answers.js" */
/** @import { View } from "../core/view.js" */
/** @import { Tone } from "../parts/pieces.js" */
import { h } from "../core/dom.js";
import { NONE, capitalised, count, some, time } from "../core/format.js";
import { asText } from "../core/json.js";
import { CONTROL, LATEST, RULES, auditOf } from "../core/sources.js";
import { hrefWith } from "../core/view.js";
import { finder } from "../parts/controls.js";
import { badge, bar, card, empty, notice, state } from "../parts/pieces.js";
import { shown } from "../parts/reading.js";
import { table } from "../parts/table.js";

const OVERRIDE = 0;
const MAX_CLAIMS = 3;
/** @type {Record<string, Tone>} */
const TONES = { delivered: "good", claimed: "info", failed: "bad", refused: "bad", stale: "warn" };

/** @param {View} view */
export function commandsPage(view) {
  const { box, matches } = finder(view, "Find an actuator");
  const [control, actuator] = [view.live.read(CONTROL), view.choices.get("actuator")];
  return [
    card(
      {
        title: "Actuators",
        note: "Each follows its claim with the lowest priority number, or else its default.",
        tools: Boolean(control.value?.actuators.length) && box,
      },
      shown(control, (value) => actuators(value, matches, actuator)),
    ),
    card(
      { title: "Rules", note: "They turn firings into claims." },
      shown(view.live.read(RULES), ({ rules }) =>
        rules.length
          ? ruleTable(rules)
          : empty("This site has no rules.", "Add one with `narrows control put NAME FILE`."),
      ),
    ),
    card(
      {
        title: "Audit log",
        note: `The latest ${LATEST} decisions${actuator ? ` on ${actuator}` : ""}`,
        tools: actuator && h("a", { href: hrefWith({ actuator: null }) }, "Show all actuators"),
      },
      shown(view.live.read(auditOf(actuator ? { actuator } : {})), ({ entries }) =>
        entries.length ? auditTable([...entries].reverse()) : empty("Nothing has been decided."),
      ),
    ),
  ];
}

/**
 * @param {Control} control
 * @param {(name: string) => boolean} matches
 * @param {string | null} chosen
 */
function actuators({ actuators, dry_run }, matches, chosen) {
  if (!actuators.length) {
    return empty("This site has no actuators.", "An admin adds one with `PUT /v1/actuators/NAME`.");
  }
  const listed = actuators.filter((one) => matches(one.name));
  return [
    dry_run && notice("warn", "Dry run.", "This site records claims, and sends nothing."),
    listed.length
      ? table(
          listed.sort((a, b) => Number(!a.error) - Number(!b.error)),
          [
            ["Actuator", ({ name }) => h("a", { href: hrefWith({ actuator: name }) }, name)],
            ["State", actuatorState],
            ["Confirmed value (allowed)", position],
            ["Target", (one) => value(one.target), "number"],
            ["Claims, the winner first", claims, "wide"],
          ],
          { isChosen: (one) => one.name === chosen, short: true },
        )
      : empty("No actuator matches."),
  ];
}

/** @param {Actuator} actuator */
function actuatorState({ error, pending, claims, target }) {
  if (error) return state("bad", "Failing", error);
  if (claims.some((one) => one.priority === OVERRIDE && !one.dry_run))
    return badge("warn", "Overridden");
  if (pending) return badge("info", "Moving");
  return target === null ? badge("idle", "Idle") : badge("good", "At its target");
}

/** @param {Actuator} actuator */
function position({ value: now, limits: { min = 0, max = 0, values } }) {
  const allowed = values ? some(values.map(asText)) : `${min} to ${max}`;
  return h(
    "div.gauge",
    h("span", now === null ? "None yet" : asText(now), h("span.note", ` (${allowed})`)),
    !values && bar(["query", typeof now === "number" ? (now - min) / (max - min) : 0]),
  );
}

/** @param {Actuator} actuator */
function claims({ claims }) {
  if (!claims.length) return h("span.note", "None");
  const rest = claims.length - MAX_CLAIMS;
  return [
    claims.slice(0, MAX_CLAIMS).map(claim),
    rest > 0 && h("p.note", `and ${count(rest)} more`),
  ];
}

/** @param {Claim} one */
function claim({ holder, value, priority, expires, dry_run }) {
  const terms = [
    priority === OVERRIDE ? "manual override" : `priority ${priority}`,
    expires && `until ${time(expires)}`,
    dry_run && "dry run",
  ];
  return h(
    "p",
    h("strong", asText(value)),
    ` by ${holder} `,
    h("span.note", terms.filter(Boolean).join(", ")),
  );
}

/** @param {Rule[]} rules */
function ruleTable(rules) {
  const where = (/** @type {Rule} */ { spec: { site } }) =>
    site && h("span.note", ` at ${site === "*" ? "any site" : site}`);
  return table(
    rules,
    [
      ["Rule", (one) => h("strong", one.name)],
      ["State", ruleState],
      ["When this fires", (one) => [one.spec.trigger, where(one)]],
      ["It sets", (one) => one.spec.actuator],
      ["To", (one) => value(one.spec.value), "number"],
      ["Priority", (one) => count(one.spec.priority), "number"],
    ],
    { short: true },
  );
}

/** @param {Rule} rule */
function ruleState({ spec, status }) {
  if (status.state === "failed") return state("bad", "Failed", status.error);
  if (!spec.enabled) return badge("idle", "Disabled");
  if (!status.running) return badge("idle", "Not running");
  return spec.dry_run ? badge("info", "Dry run") : badge("good", "Running");
}

/** @param {AuditEntry[]} entries */
function auditTable(entries) {
  /** @param {AuditEntry} entry */
  const outcome = (entry) => [
    badge(TONES[entry.outcome] ?? "idle", capitalised(entry.outcome)),
    entry.count > 1 && h("span.note", ` ${count(entry.count)} times`),
    entry.dry_run && h("span.note", " dry run"),
  ];
  return table(
    entries,
    [
      ["Time (UTC)", (one) => time(one.time), "time"],
      ["Outcome", outcome],
      ["Actuator", (one) => one.actuator ?? NONE],
      ["Value", (one) => value(one.value), "number"],
      ["By", (one) => one.by],
      ["Why", (one) => one.why],
    ],
    { short: true },
  );
}

/** @param {unknown} given */
const value = (given) => (given === null || given === undefined ? NONE : asText(given));
