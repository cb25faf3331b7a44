// @ts-check
// Scales with round ticks. Places are shares of the whole, so nothing has to be measured.

import { h } from "../core/dom.js";

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const MONTH = 30.44 * DAY;
const TICKS = 6;
const TINY = 1e-300;
const STEPS_MS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 15_000, 30_000],
  ...[1, 2, 5, 10, 15, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7, 14].map((n) => n * DAY),
];

/**
 * @typedef {object} Scale
 * @property {(value: number) => number} at From 0 to 1
 * @property {{ value: number, label: string }[]} ticks
 */

/**
 * Widened to the round numbers on either side.
 * @param {number} low
 * @param {number} high
 * @returns {Scale}
 */
export function numberScale(low, high) {
  const size = Math.max(Math.abs(low), Math.abs(high));
  // Values that floats can hardly tell apart are drawn as equal.
  const isFlat = high - low <= Math.max(size * 1e-12, TINY);
  const margin = !isFlat ? 0 : size > TINY ? size / 100 : 1;
  const step = roundStep((high + margin) / TICKS - (low - margin) / TICKS);
  const [first, last] = [Math.floor((low - margin) / step), Math.ceil((high + margin) / step)];
  const notation = size >= 1e12 || step < 1e-6 ? "scientific" : "standard";
  const format = new Intl.NumberFormat("en", { notation, maximumSignificantDigits: 14 });
  const ticks = multiples(first, last, step)
    .filter(isFinite)
    .map((value) => ({
      value,
      label: value ? format.format(value) : "0",
    }));
  return { at: (value) => (value / step - first) / (last - first), ticks };
}

/**
 * @param {number} low In milliseconds
 * @param {number} high
 * @returns {Scale}
 */
export function timeScale(low, high) {
  if (high <= low) return timeScale(low - 1000, low + 1000);
  const step = STEPS_MS.find((one) => one >= (high - low) / TICKS);
  const values = step
    ? multiples(Math.ceil(low / step), Math.floor(high / step), step)
    : months(low, high);
  let dayBefore = "";
  const ticks = values.map((value) => {
    const [day, clock] = new Date(value).toISOString().split("T");
    const isNewDay = dayBefore !== (dayBefore = day);
    if (!step || step >= DAY) return { value, label: step ? day : day.slice(0, -3) };
    const digits = step >= MINUTE ? 5 : step >= 1000 ? 8 : 12;
    return { value, label: clock.slice(0, digits) + (isNewDay ? `\n${day}` : "") };
  });
  return { at: (value) => (value - low) / (high - low), ticks };
}

/**
 * @param {Scale} scale
 * @param {"across" | "up"} direction
 */
export function axis(scale, direction) {
  const labels = scale.ticks.map(({ value, label }) => h("span", placed(scale.at(value)), label));
  return h(`div.axis.${direction}`, { "aria-hidden": "true" }, labels);
}

/**
 * A faint line at each tick.
 * @param {Scale} scale
 * @param {"across" | "up"} direction
 */
export function rules(scale, direction) {
  return h(
    `div.rules.${direction}`,
    scale.ticks.map(({ value }) => h("span", placed(scale.at(value)))),
  );
}

/** @param {number} share */
export const placed = (share) => ({ style: { "--at": `${(share * 100).toFixed(3)}%` } });

/** @param {number} rough */
function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 5].find((n) => n * power >= rough) ?? 10);
}

/**
 * @param {number} first
 * @param {number} last
 * @param {number} step
 */
function multiples(first, last, step) {
  return Array.from({ length: last - first + 1 }, (_, n) => (first + n) * step);
}

/**
 * @param {number} low
 * @param {number} high
 */
function months(low, high) {
  const rough = (high - low) / TICKS / MONTH;
  const step = [1, 2, 3, 6, 12].find((one) => one >= rough) ?? 12 * roundStep(rough / 12);
  const [first, last] = [Math.floor(low / MONTH / step), Math.ceil(high / MONTH / step)];
  const starts = multiples(first - 1, last + 1, step).map((month) => Date.UTC(1970, month));
  return starts.filter((start) => low <= start && start <= high);
}
