// @ts-check
// Places a graph in columns from left to right, as in Sugiyama's method, with one sweep for order.

/** @import { Arrow, Graph } from "./stages.js" */
import { greatest, grouped, sum } from "../../core/lists.js";

const [GAP_X, GAP_Y] = [56, 18];
const PASSAGE_HEIGHT = 12;

/**
 * A stage, or the room that a long arrow takes in a column that it crosses.
 * @typedef {{ column: number, height: number, before: Slot[], x: number, y: number }} Slot
 */

/**
 * @param {Graph} graph
 * @param {{ width: number, height: number }} size Of a stage
 * @returns {{ width: number, height: number, slots: Map<string, Slot>, routes: Map<Arrow, Slot[]> }}
 *   A slot's `x` is its left edge, and its `y` its middle.
 */
export function layOut({ stages, arrows }, size) {
  const into = grouped(arrows, (arrow) => arrow.to);
  /** @type {Map<string, Slot>} */
  const slots = new Map();
  /** @type {Map<Arrow, Slot[]>} */
  const routes = new Map();

  /** @type {(id: string) => Slot} */
  function slotOf(id) {
    const known = slots.get(id);
    if (known) return known;
    const inputs = into.get(id) ?? [];
    const column = 1 + Math.max(-1, greatest(inputs.map((arrow) => slotOf(arrow.from).column)));
    /** @type {Slot} */
    const slot = { column, height: size.height, before: [], x: 0, y: 0 };
    for (const arrow of inputs) {
      let last = slotOf(arrow.from);
      const route = [last];
      while (last.column < column - 1) {
        last = { column: last.column + 1, height: PASSAGE_HEIGHT, before: [last], x: 0, y: 0 };
        route.push(last);
      }
      slot.before.push(last);
      routes.set(arrow, [...route, slot]);
    }
    slots.set(id, slot);
    return slot;
  }

  const all = new Set([...stages.map((stage) => slotOf(stage.id)), ...[...routes.values()].flat()]);
  const columns = [...grouped(all, (slot) => slot.column)].sort((a, b) => a[0] - b[0]);
  for (const [column, some] of columns) stack(some, column * (size.width + GAP_X));
  return {
    width: columns.length * (size.width + GAP_X) - GAP_X,
    height: greatest([...all].map((slot) => slot.y + slot.height / 2)),
    slots,
    routes,
  };
}

/**
 * Each slot goes level with the middle of its inputs, or as near below that as there is room.
 * @param {Slot[]} slots
 * @param {number} x
 */
function stack(slots, x) {
  const mean = (/** @type {Slot} */ slot) =>
    sum(slot.before.map((one) => one.y)) / (slot.before.length || 1);
  let floor = 0;
  for (const slot of slots.toSorted((a, b) => mean(a) - mean(b))) {
    slot.x = x;
    slot.y = Math.max(mean(slot), floor + slot.height / 2);
    floor = slot.y + slot.height / 2 + GAP_Y;
  }
}
