// @ts-check
// Turns rows into series of points, and those into lines. It draws nothing.

/** @import { Answer } from "../../core/answers.js" */
/** @import { Scale } from "../../parts/axis.js" */
import { asNumber, asText } from "../../core/json.js";
import { byName, grouped } from "../../core/lists.js";
import { isNumber, isTime } from "../../core/sql.js";

/** A path's coordinates run from 0 to this, both ways. */
export const EXTENT = 1000;

/** @typedef {{ x: number, y: number, row: unknown[] }} Point */
/** @typedef {{ name: string, points: Point[] }} Series */

/**
 * Names a row by its columns that are neither numbers nor times.
 * @param {Answer} answer
 */
export function labeller({ columns }) {
  const labels = columns.flatMap((one, n) => (isNumber(one) || isTime(one) ? [] : [n]));
  return (/** @type {unknown[]} */ row) => labels.map((n) => asText(row[n] ?? "NULL")).join(" · ");
}

/**
 * One for each label, in the order of `x`. A NULL or infinite `y` stays as NaN, and makes a gap.
 * @param {Answer} answer
 * @param {number} x A column's number
 * @param {number} y
 * @returns {Series[]}
 */
export function seriesOf(answer, x, y) {
  const readX = isTime(answer.columns[x])
    ? (/** @type {unknown} */ value) => Date.parse(asText(value))
    : finite;
  const points = answer.rows
    .map((row) => ({ x: readX(row[x]), y: finite(row[y]), row }))
    .filter((point) => !isNaN(point.x))
    .sort((a, b) => a.x - b.x);
  const label = labeller(answer);
  return [...grouped(points, (point) => label(point.row))]
    .map(([name, points]) => ({ name, points }))
    .filter((one) => one.points.some((point) => !isNaN(point.y)))
    .sort((a, b) => byName(a.name, b.name));
}

/** @param {unknown} value */
export function finite(value) {
  const number = asNumber(value);
  return isFinite(number) ? number : NaN;
}

/**
 * A path with only the first, extreme and last points of each step across, so that no spike is lost.
 * @param {Point[]} points
 * @param {Scale} across
 * @param {Scale} up
 */
export function line(points, across, up) {
  let [path, isBroken] = ["", true];
  for (const [x, some] of grouped(points, (point) => Math.round(across.at(point.x) * EXTENT))) {
    const ys = some.filter((point) => !isNaN(point.y)).map((point) => height(up, point));
    if (ys.length) {
      const sorted = Float64Array.from(ys).sort();
      const turns = ys.length > 1 ? [sorted[0], sorted.at(-1), ys.at(-1)] : [];
      path += `${isBroken ? "M" : "L"}${x} ${ys[0]}h0${turns.map((y) => `V${y}`).join("")}`;
    }
    isBroken = !ys.length;
  }
  return path;
}

/**
 * A path's move to each dot, without those that others would hide.
 * @param {Point[]} points
 * @param {Scale} across
 * @param {Scale} up
 */
export function dots(points, across, up) {
  const [wide, high] = points.length > EXTENT ? [5, 10] : [1, 1];
  /** @type {(place: number, grain: number) => number} */
  const snap = (place, grain) => Math.round(place / grain) * grain;
  const marks = points
    .filter((point) => !isNaN(point.y))
    .map((point) => `M${snap(across.at(point.x) * EXTENT, wide)} ${snap(height(up, point), high)}`);
  return [...new Set(marks)];
}

/**
 * The point nearest to a place across.
 * @param {Point[]} points
 * @param {Scale} across
 * @param {number} place From 0 to 1
 */
export function nearest(points, across, place) {
  const offset = (/** @type {number} */ n) => across.at(points[n].x) - place;
  let [low, high] = [0, points.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (offset(middle) < 0) low = middle;
    else high = middle;
  }
  return points[Math.abs(offset(low)) < Math.abs(offset(high)) ? low : high];
}

/**
 * @param {Scale} up
 * @param {Point} point
 */
const height = (up, point) => Math.round((1 - up.at(point.y)) * EXTENT);
