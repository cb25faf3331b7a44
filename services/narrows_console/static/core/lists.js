// @ts-check
// Totals and groups, for lists too long to spread into a call's arguments.

/** @param {(number | undefined)[]} values */
export const sum = (values) => values.reduce((/** @type {number} */ a, b) => a + (b ?? 0), 0);

/** @param {number[]} values */
export const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);

/** @param {number[]} values */
export const greatest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

/** Orders `plant-2` before `plant-10`. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/**
 * @template T, K
 * @param {Iterable<T>} items
 * @param {(item: T) => K} keyOf
 */
export function grouped(items, keyOf) {
  /** @type {Map<K, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}
