// @ts-check
// The small things that pages are made of. A tone has a sign and words, and never only a colour.

/** @import { Child } from "../core/dom.js" */
import { h } from "../core/dom.js";

/** @typedef {"good" | "warn" | "bad" | "info" | "idle"} Tone */

/**
 * @param {{ title: string, note?: Child, tools?: Child }} head
 * @param {...Child} content
 */
export function card({ title, note, tools }, ...content) {
  return h(
    "section.card",
    { "aria-label": title },
    h("header", h("div", h("h2", title), note && h("p.note", note)), h("div.tools", tools)),
    ...content,
  );
}

/**
 * @param {string} label
 * @param {string} figure
 * @param {Child} note
 */
export function tile(label, figure, note) {
  return h(
    "section.tile",
    { "aria-label": label },
    h("h2", label),
    h("p.figure", figure),
    h("p.note", note),
  );
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => h(`span.badge.${tone}`, text);

/**
 * A badge, with any reason beneath it.
 * @param {Tone} tone
 * @param {string} text
 * @param {string | false | null} [why]
 */
export const state = (tone, text, why) =>
  h("div", badge(tone, text), why && h("p.note", prose(why)));

/**
 * @param {Tone} tone
 * @param {string} lead
 * @param {...Child} rest
 */
export function notice(tone, lead, ...rest) {
  return h(`div.notice.${tone}`, h("div", h("strong", lead), " ", ...rest));
}

/**
 * What stands in for a list with nothing in it.
 * @param {string} fact
 * @param {string} [hint]
 */
export const empty = (fact, hint = "") => h("div.empty", h("strong", fact), h("p", prose(hint)));

/**
 * Text in which `backticks` mark a command, as in the API's errors.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`\n]+)`/).map((part, n) => (n % 2 ? h("code", part) : part));
}

/**
 * A bar. The figure that it stands for belongs beside it.
 * @param {[kind: string, share: number][]} parts
 */
export function bar(...parts) {
  const fills = parts.map(([kind, share]) =>
    h("span", { class: kind, style: { width: `${Math.min(1, Math.max(0, share || 0)) * 100}%` } }),
  );
  return h("span.bar", { "aria-hidden": "true" }, fills);
}

/** @param {[name: string, value: Child][]} pairs Those without a value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/** @param {[kind: string, meaning: string][]} keys */
export function legend(keys) {
  return h(
    "ul.legend",
    keys.map(([kind, text]) => h("li", h("span.key", { class: kind }), text)),
  );
}
