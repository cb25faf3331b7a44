// @ts-check
// Numbers, sizes and times in words. Times are in UTC, as the API's are.

export const NONE = "–";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const BRIEF = new Intl.NumberFormat("en", { maximumSignificantDigits: 6, useGrouping: false });
const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB", "PB"];
/** @type {[number, string][]} */
const SPAN_UNITS = [
  [86_400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];

/** @param {number | undefined} value */
export const count = (value) => (value === undefined ? NONE : WHOLE.format(value));

/** @param {number} value */
export const rough = (value) => ROUGH.format(value);

/**
 * A fraction to six digits, for a chart's labels. Any other value stays whole.
 * @param {string} text A value as the API wrote it
 */
export const brief = (text) => (/^-?\d{1,6}\.\d+$/.test(text) ? BRIEF.format(Number(text)) : text);

/** @param {number} share */
export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${count(share * 100)}%`);

/**
 * @param {number} number
 * @param {string} one
 */
export const plural = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;

/** @param {number | undefined} size */
export function bytes(size) {
  if (size === undefined) return NONE;
  let unit = 0;
  while (Math.abs(size) >= 999.5 * 1000 ** unit && unit < BYTE_UNITS.length - 1) unit += 1;
  return `${rough(size / 1000 ** unit).replace("-", "−")} ${BYTE_UNITS[unit]}`;
}

/** @param {number} seconds */
export function span(seconds) {
  const [size, unit] = SPAN_UNITS.find(([size]) => Math.abs(seconds) >= size) ?? [0.001, "ms"];
  return `${rough(Math.round((seconds / size) * 10) / 10)} ${unit}`;
}

/**
 * To the second, as in `2025-01-01 08:00:00`.
 * @param {string | number | null | undefined} moment RFC 3339, or milliseconds
 */
export function time(moment) {
  if (moment === null || moment === undefined) return NONE;
  const date = new Date(moment);
  return isNaN(date.getTime()) ? `${moment}` : date.toISOString().slice(0, -5).replace("T", " ");
}

/**
 * The first few of some names.
 * @param {string[]} names
 */
export function some(names, most = 5) {
  const rest = names.length - most;
  return names.slice(0, most).join(", ") + (rest > 0 ? ` and ${count(rest)} more` : "");
}

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
