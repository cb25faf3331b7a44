// @ts-check
// What every page has: the site's name, the ways to the other pages, and what is degraded.

/** @import { Status } from "../core/answers.js" */
/** @import { Reading } from "../core/live.js" */
import { token } from "../core/api.js";
import { h } from "../core/dom.js";
import { time } from "../core/format.js";
import { href } from "../core/view.js";
import { notice, prose } from "./pieces.js";

const ICON = new URL("../icon.svg", import.meta.url).href;

/**
 * @param {{ name: string, title: string }[]} pages
 * @param {{ name: string }} current
 * @param {Reading<Status>} status
 */
export function header(pages, current, status) {
  const links = pages.map(({ name, title }) =>
    h("a", { href: href(name), "aria-current": name === current.name && "page" }, title),
  );
  const at = status.samples.at(-1)?.at;
  return h(
    "header.top",
    h(
      "div.brand",
      h("img", { src: ICON, alt: "" }),
      "narrows",
      status.value &&
        h("span.site", { title: `Release ${status.value.version}` }, status.value.site),
    ),
    h("nav", { "aria-label": "Pages" }, links),
    h(
      "div.session",
      at !== undefined && h("span", `${status.problem ? "Last heard" : "Updated"} ${clock(at)}`),
      pages.length > 0 && token.get() && h("button", { onclick: signOut }, "Sign out"),
    ),
  );
}

/** @param {Reading<Status>} status */
export function banner({ value, problem }) {
  const degraded = Object.entries(value?.degraded ?? {});
  return h(
    "div.banner",
    { role: "status" },
    problem && problem.status !== 403
      ? notice(
          "bad",
          "No contact with the site.",
          problem.status > 0 && prose(`${problem.message} `),
          "The console keeps trying.",
        )
      : degraded.map(([part, why]) => notice("warn", `Degraded: ${part}.`, prose(why))),
  );
}

/** @param {number} at */
const clock = (at) => `${time(at).slice(11)} UTC`;

/** Loading afresh leaves nothing that the token has read. */
function signOut() {
  token.forget();
  location.replace(location.pathname);
}
