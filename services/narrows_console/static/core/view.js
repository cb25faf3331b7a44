// @ts-check
// What a page is drawn from. Its choices are in the address, so links and the back button work.

/** @import { Live } from "./live.js" */

/**
 * @typedef {object} View
 * @property {Live} live
 * @property {URLSearchParams} choices
 * @property {() => void} redraw
 */

/** The page and its choices, from an address such as `#/partitions?stream=pumps`. */
export function whereNow() {
  const [, page, choices] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { page, choices: new URLSearchParams(choices) };
}

/**
 * @param {string} page
 * @param {Record<string, string | number | null | undefined>} [choices]
 */
export function href(page, choices = {}) {
  const given = Object.entries(choices).filter(([, value]) => (value ?? "") !== "");
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return `#/${page}${text && `?${text}`}`;
}

/**
 * This page, with some of its choices changed. Null removes one.
 * @param {Record<string, string | number | null>} changes
 */
export function hrefWith(changes) {
  const { page, choices } = whereNow();
  return href(page, { ...Object.fromEntries(choices), ...changes });
}

/**
 * Change choices without a step in the browser's history.
 * @param {View} view
 * @param {Record<string, string | null>} changes
 */
export function choose(view, changes) {
  history.replaceState(null, "", hrefWith(changes));
  view.redraw();
}
