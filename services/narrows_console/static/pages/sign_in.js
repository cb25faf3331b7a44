// @ts-check
// Asking for a token.

import { token } from "../core/api.js";
import { h } from "../core/dom.js";
import { notice, prose } from "../parts/pieces.js";

const HELP =
  "An admin makes one with `narrows token create NAME --scope read`. " +
  "It is kept in this tab, and sent only to this site.";

export function signInPage() {
  return h(
    "main",
    h(
      "form.card.sign-in",
      { onsubmit: signIn },
      h("h1", "This site needs a token"),
      token.get() && notice("bad", "The site refuses that token.", "It is wrong, or was revoked."),
      h("label", { for: "token" }, "Token"),
      h("input", { id: "token", type: "password", required: true, autofocus: true }),
      h("button.primary", "Sign in"),
      h("p.note", prose(HELP)),
    ),
  );
}

/** @param {SubmitEvent} event */
function signIn(event) {
  event.preventDefault();
  token.set(/** @type {HTMLInputElement} */ (document.getElementById("token")).value.trim());
  location.reload();
}
