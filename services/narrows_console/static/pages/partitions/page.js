// @ts-check
// Which streams are read, what this site holds of each, and why.

/** @import { Holding, Usage } from "../../core/answers.js" */
/** @import { View } from "../../core/view.js" */
import { h } from "../../core/dom.js";
import { bytes } from "../../core/format.js";
import { grouped, sum } from "../../core/lists.js";
import { HOLDINGS, STATUS, USAGE } from "../../core/sources.js";
import { href } from "../../core/view.js";
import { finder } from "../../parts/controls.js";
import { card, empty } from "../../parts/pieces.js";
import { shown, trouble } from "../../parts/reading.js";
import { MAX_ROWS, leftOut } from "../../parts/table.js";
import { policyCards } from "./reasons.js";
import { streamCards } from "./stream.js";

/** So that the map stays on one stream while their order changes. */
let lastChosen = "";

/** @param {View} view */
export function partitionsPage(view) {
  const [holdings, usage] = [view.live.read(HOLDINGS), view.live.read(USAGE)];
  if (!holdings.value?.streams.length) {
    const hint = "Write some rows here or at a site below, or load a file with `narrows import`.";
    return shown(holdings, () => h("section.card", empty("There are no streams yet.", hint)));
  }
  const used = grouped(usage.value?.usage ?? [], (one) => one.stream);
  const cost = (/** @type {Holding} */ one) => one.replicas.bytes + resultBytes(used.get(one.key));
  const streams = holdings.value.streams.toSorted(
    (a, b) => cost(b) - cost(a) || b.partitions.bytes - a.partitions.bytes,
  );
  const named = (/** @type {string | null} */ key) => streams.find((one) => one.key === key);
  const wanted = view.choices.get("stream");
  const chosen = wanted ? named(wanted) : (named(lastChosen) ?? streams[0]);
  if (chosen && (usage.value || usage.problem)) lastChosen = chosen.key;
  const here = view.live.read(STATUS).value?.site;
  return [
    trouble(usage),
    h(
      "div.workbench.list-first",
      h(
        "div.page",
        chosen
          ? streamCards(view, chosen)
          : h(
              "section.card",
              empty(`No stream ${wanted} is known here.`, "Choose one in the list."),
            ),
        chosen?.sites.some((site) => site !== here) &&
          policyCards(view, chosen, usage.value && (used.get(chosen.key) ?? [])),
      ),
      card(
        { title: "Streams", note: "Most copied and read first" },
        shown(holdings, () => list(view, streams, chosen, used)),
      ),
    ),
  ];
}

/**
 * @param {View} view
 * @param {Holding[]} streams
 * @param {Holding | undefined} chosen
 * @param {Map<string, Usage[]>} used
 */
function list(view, streams, chosen, used) {
  const { box, matches } = finder(view, "Find a stream");
  const listed = streams.filter((one) => matches(one.name));
  const items = listed.slice(0, MAX_ROWS).map((one) => {
    const to = href("partitions", { stream: one.key, find: view.choices.get("find") });
    const note = h("span.note", holding(one, used.get(one.key)));
    return h(
      "li",
      h("a", { href: to, "aria-current": one === chosen && "true" }, h("span", one.name), note),
    );
  });
  return [
    box,
    h("ul.catalog", items),
    listed.length ? leftOut(MAX_ROWS, listed.length) : empty("No stream matches."),
  ];
}

/**
 * @param {Holding} stream
 * @param {Usage[]} [usage]
 */
function holding({ partitions, replicas }, usage) {
  const results = resultBytes(usage);
  const parts = [
    partitions.count && `${bytes(partitions.bytes)} own`,
    replicas.count && `${bytes(replicas.bytes)} copied`,
    results && `${bytes(results)} of results`,
  ];
  return parts.filter(Boolean).join(" · ") || "No files here";
}

/** @param {Usage[]} usage */
const resultBytes = (usage = []) => sum(usage.map((one) => one.result_bytes));
