// @ts-check
// Draws the page that the address names, again whenever a reading or the address changes.

/** @import { View } from "./core/view.js" */
import { h, morph } from "./core/dom.js";
import { Live } from "./core/live.js";
import { STATUS } from "./core/sources.js";
import { whereNow } from "./core/view.js";
import { commandsPage } from "./pages/commands.js";
import { partitionsPage } from "./pages/partitions/page.js";
import { pipelinesPage } from "./pages/pipelines/page.js";
import { signInPage } from "./pages/sign_in.js";
import { sitesPage } from "./pages/sites/page.js";
import { sqlPage } from "./pages/sql/page.js";
import { triggersPage } from "./pages/triggers.js";
import { banner, header } from "./parts/frame.js";
import { notice } from "./parts/pieces.js";

const PAGES = [
  { name: "sites", title: "Sites", draw: sitesPage },
  { name: "sql", title: "SQL", draw: sqlPage },
  { name: "partitions", title: "Partitions", draw: partitionsPage },
  { name: "pipelines", title: "Pipelines", draw: pipelinesPage },
  { name: "triggers", title: "Triggers", draw: triggersPage },
  { name: "commands", title: "Commands", draw: commandsPage },
];

const live = new Live(redraw);
let isDue = false;
let shownPage = "";

function redraw() {
  if (!isDue) queueMicrotask(draw);
  isDue = true;
}

function draw() {
  isDue = false;
  const { page: name, choices } = whereNow();
  const page = PAGES.find((one) => one.name === name) ?? PAGES[0];
  const [refusal, status] = [live.unauthorised, live.read(STATUS)];
  if (refusal) {
    morph(document.body, h("body", header([], page, status), signInPage()));
    return;
  }
  // Until the site has answered once, it may yet ask for a token.
  const hasAnswered = status.value || status.problem;
  const content = hasAnswered
    ? drawn(page, { live, choices, redraw })
    : h("p.empty", { "aria-busy": "true" }, "Loading…");
  const main = h("main", h("h1.unseen", page.title), banner(status), h("div.page", content));
  if (shownPage !== page.name) document.querySelector("main")?.replaceChildren();
  morph(document.body, h("body", header(PAGES, page, status), main));
  document.title = [page.title, status.value?.site, "narrows"].filter(Boolean).join(" · ");
  live.dropUnread();
  // What the last page has read too may be 10 s old.
  if (shownPage !== page.name) live.refresh();
  shownPage = page.name;
}

/**
 * A fault must not leave old figures standing as if they were live.
 * @param {(typeof PAGES)[number]} page
 * @param {View} view
 */
function drawn(page, view) {
  try {
    return page.draw(view);
  } catch (error) {
    reportError(error);
    return notice("bad", "The console cannot draw this page.", `Try loading it again. ${error}`);
  }
}

addEventListener("hashchange", redraw);
addEventListener("resize", redraw);
draw();
