// @ts-check
// Pipelines across sites: where the owner has placed one, and this site's shares of others'.

/** @import { Carrier, Pipeline, Placed, Placement, Share } from "../../core/answers.js" */
/** @import { View } from "../../core/view.js" */
/** @import { Tone } from "../../parts/pieces.js" */
import { h } from "../../core/dom.js";
import { NONE, bytes, capitalised, count, plural, some } from "../../core/format.js";
import { member } from "../../core/json.js";
import { byName, grouped, sum } from "../../core/lists.js";
import { finder } from "../../parts/controls.js";
import { badge, card, empty, notice, prose, state } from "../../parts/pieces.js";
import { table } from "../../parts/table.js";
import { instanceOf } from "./instances.js";

/** @type {Record<Placement["state"], Tone>} */
const TONES = { applied: "good", pending: "info", failed: "bad", "rolled back": "warn" };
/** @type {Record<Carrier["state"], [Tone, string]>} */
const ARROWS = {
  live: ["good", "Up"],
  behind: ["info", "Starting"],
  stopped: ["bad", "Stopped"],
  away: ["bad", "Down"],
};

/** @param {Carrier} [arrow] */
const isDown = (arrow) => arrow?.state === "away" || arrow?.state === "stopped";

/**
 * The worst that is wrong at other sites, if anything is.
 * @param {Pipeline} pipeline
 */
export function spreadState({ status: { placement, arrows = {}, lent = {} } }) {
  if (Object.values(lent).some((one) => one.fault)) return badge("bad", "A lent box waits");
  if (placement?.state === "failed") return badge("bad", "Failed at a site");
  const down = Object.values(arrows).filter(isDown).length;
  if (down) return badge("warn", `${plural(down, "arrow")} down`);
  if (!placement) return null;
  const [lost, out] = [placement.lost.length, Object.keys(placement.left_out).length];
  if (placement.state === "rolled back") return badge("warn", "Rolled back");
  if (lost) return badge("warn", `${plural(lost, "site")} lost`);
  if (out) return badge("warn", `${plural(out, "site")} left out`);
  return placement.state === "pending" ? badge("info", "Being placed") : null;
}

/**
 * @param {View} view
 * @param {Pipeline} pipeline
 */
export function spreadCards(view, { status: { placement, arrows = {}, lent } }) {
  if (!placement) return [];
  const { box, matches } = finder(view, "Find a site", "site");
  const instances = placement.boxes
    .map((one) => ({ ...one, fault: null, ...member(lent, instanceOf(one)) }))
    .filter(({ site, lane }) => matches(site) || matches(lane ?? site));
  const rates = placement.measured ? "measured" : "assumed";
  return [
    card(
      {
        title: "Placement",
        note: `By the ${rates} rates, it should put ${bytes(placement.bytes_per_s)}/s on links.`,
        tools: [badge(TONES[placement.state], capitalised(placement.state)), box],
      },
      placement.reason &&
        notice(TONES[placement.state], `${capitalised(placement.state)}.`, prose(placement.reason)),
      instances.length
        ? boxTable(instances)
        : empty(placement.boxes.length ? "No box runs at such a site." : "No box is placed yet."),
    ),
    siteCard(placement, arrows, matches),
  ];
}

/** @param {(Placed & { fault: string | null })[]} instances */
function boxTable(instances) {
  const alike = grouped(instances, (one) =>
    JSON.stringify([one.box, one.lane === one.site || one.site, one.fault, gist(one)]),
  );
  /** @param {string[]} sites */
  const listed = (sites) => some([...new Set(sites)].sort(byName), 3);
  return table(
    [...alike.values()],
    [
      [
        "Box",
        (all) =>
          all.length > 1
            ? [h("strong", all[0].box), h("span.note", ` ×\u00a0${count(all.length)}`)]
            : h("strong", instanceOf(all[0])),
      ],
      [
        "Runs at",
        (all) => {
          const standby = listed(all.flatMap((one) => one.standby));
          return [
            h("p", listed(all.map((one) => one.site))),
            standby && h("p.note", `On standby: ${standby}`),
            all[0].fault && state("bad", "Waiting", all[0].fault),
          ];
        },
      ],
      [
        "Why",
        ([first, ...rest]) => [
          rest.some((one) => one.why !== first.why) && h("span.note", `${instanceOf(first)}: `),
          first.why,
        ],
        "widest",
      ],
      ["On links", (all) => `${bytes(sum(all.map((one) => one.bytes_per_s)))}/s`, "number"],
    ],
    { short: true },
  );
}

/**
 * A reason without the figures and the name in which one site's differs from the next.
 * @param {Placed} instance
 */
function gist({ why, lane }) {
  const words = why.split(/[.,:]?(?:[ @]|$)/);
  return words.filter((word) => word !== lane && !/\d/.test(word));
}

/**
 * @param {Placement} placement
 * @param {Record<string, Carrier>} arrows
 * @param {(site: string) => boolean} matches
 */
function siteCard({ sites, lost, left_out }, arrows, matches) {
  /** @type {(name: string) => [Tone, string, string?] | undefined} */
  const shareAt = (name) => {
    const [own, why] = [member(sites, name), member(left_out, name)];
    if (why !== undefined) return ["warn", "Left out", why];
    if (lost.includes(name)) return ["bad", "Lost"];
    return own && [TONES[own.state], capitalised(own.state), own.reason ?? undefined];
  };
  const names = new Set([...lost, ...Object.keys({ ...sites, ...left_out, ...arrows })]);
  const rows = [...names].filter(matches).map((name) => {
    const [share, arrow] = [shareAt(name), member(arrows, name)];
    return { name, share, arrow, isWell: share?.[0] === "good" && !isDown(arrow) };
  });
  rows.sort((a, b) => Number(a.isWell) - Number(b.isWell) || byName(a.name, b.name));
  return (
    rows.length > 0 &&
    card(
      { title: "Sites and arrows", note: "An arrow brings the rows of a child and all below it." },
      table(
        rows,
        [
          ["Site", ({ name }) => h("strong", name)],
          ["Share", ({ share }) => (share ? state(...share) : NONE)],
          ["Arrow", ({ arrow }) => (arrow ? state(...ARROWS[arrow.state], arrow.fault) : NONE)],
          ["Rows", ({ arrow }) => count(arrow?.rows), "number"],
          ["On the link", ({ arrow }) => bytes(arrow?.link_bytes), "number"],
        ],
        { short: true },
      ),
    )
  );
}

/** @param {Share[]} shares */
export function shareCard(shares) {
  return card(
    {
      title: "Shares",
      note: "This site runs these parts of pipelines from above. Their owners' consoles have more.",
    },
    table(shares, [
      ["Pipeline", ({ name, spec }) => h("strong", name.slice(0, -`@${spec.owner}`.length))],
      ["Owner", ({ spec }) => spec.owner],
      [
        "Share",
        ({ status }) => state(TONES[status.state], capitalised(status.state), status.error),
      ],
      ["Boxes", ({ spec }) => some(spec.here) || "None: it passes rows on", "wide"],
    ]),
  );
}
