// @ts-check
// Lays files out over time, as few enough marks to see and to hit. It draws nothing.

/** @import { Heat, Partition } from "../../core/answers.js" */
import { member } from "../../core/json.js";
import { sum } from "../../core/lists.js";

/** Files that are shorter than one of this many parts of the axis share a mark. */
export const CELLS = 80;
const MAX_TRACKS = 3;
/** For each level of heat past the first, the bytes read for each byte of the file. */
const LEVELS = [0.5, 2];

/**
 * @typedef {object} Placing
 * @property {number} start In milliseconds
 * @property {number} end
 * @property {number} read A replica's recent reads, or what a partition has shipped to the parent
 * @property {boolean} atParent
 */
/** @typedef {Partition & Placing} File */
/** @typedef {{ start: number, end: number }} Period */
/** @typedef {Period & { files: File[], track: number }} Mark */

/**
 * Those with rows, the earliest first.
 * @param {Partition[]} partitions
 * @param {Heat} [heat]
 * @returns {File[]}
 */
export function filesOf(partitions, heat) {
  const atParent = new Set(heat?.at_parent);
  return partitions
    .map((one) => ({
      ...one,
      start: Date.parse(one.min_time ?? ""),
      end: Date.parse(one.max_time ?? ""),
      read: one.shipped_bytes ?? member(heat?.read_bytes, one.file) ?? 0,
      atParent: atParent.has(one.file),
    }))
    .filter((one) => one.start <= one.end)
    .sort((a, b) => a.start - b.start);
}

/**
 * Files that overlap in time, as late rows make them, go on tracks of their own while those last.
 * @param {File[]} files The earliest first
 * @param {Period} shown
 */
export function marksOf(files, shown) {
  const cell = (shown.end - shown.start) / CELLS;
  /** @type {Mark[]} */
  const marks = [];
  /** @type {Mark[]} The last on each track */
  const lasts = [];
  for (const file of files) {
    if (file.end < shown.start || file.start > shown.end) continue;
    const [start, end] = [Math.max(file.start, shown.start), Math.min(file.end, shown.end)];
    const free = lasts.findIndex((last) => last.end <= start);
    const near = lasts.find((last) => Math.max(end, last.end) - last.start <= cell);
    const shared = near ?? (free < 0 ? lasts[MAX_TRACKS - 1] : undefined);
    if (shared) {
      shared.files.push(file);
      shared.end = Math.max(shared.end, end);
    } else {
      const track = free < 0 ? lasts.length : free;
      marks.push((lasts[track] = { start, end, files: [file], track }));
    }
  }
  return marks;
}

/**
 * From 0, for unread, to 3.
 * @param {File[]} files
 */
export function heatLevel(files) {
  const ratio = sum(files.map((one) => one.read)) / sum(files.map((one) => one.bytes));
  return ratio > 0 ? 1 + LEVELS.filter((level) => ratio >= level).length : 0;
}
