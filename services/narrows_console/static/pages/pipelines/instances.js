// @ts-check
// What the tasks of a pipeline across sites stand for at its owner. It draws nothing.

/** @import { Pipeline, Placed, Task } from "../../core/answers.js" */
import { member } from "../../core/json.js";

const ORIGIN = "._origin";

/** @param {Placed} placed */
export const instanceOf = ({ box, lane }) => (lane === null ? box : `${box}@${lane}`);

/** @param {string} instance Such as `warm@plant-a` */
export const boxOf = (instance) => instance.split("@")[0];

/**
 * @typedef {object} Part
 * @property {string} stage The same for each site's instance of some boxes
 * @property {string[]} names Its instances. It has none if it only gathers or names their rows.
 * @property {boolean} isInlet Whether its rows are made below, and only arrive here
 */

/**
 * By task.
 * @param {Pipeline} pipeline
 * @param {string} [here]
 * @returns {Map<string, Part>}
 */
export function partsOf({ spec, status: { tasks = [], arrows = {} } }, here) {
  const hasArrows = Object.keys(arrows).length > 0;
  /** @param {string} task A site's name may have a plus too, so only one before a box parts it. */
  function namesIn(task) {
    /** @type {string[]} */
    const names = [];
    for (const piece of task.split("+")) {
      const isBox = member(spec.boxes, boxOf(piece)) || piece.endsWith(ORIGIN);
      names.push(isBox || !names.at(-1)?.includes("@") ? piece : `${names.pop()}+${piece}`);
    }
    return names;
  }
  const every = tasks.flatMap(({ task }) => namesIn(task));
  const perSite = new Set(every.filter((name) => name.includes("@")).map(boxOf));
  /** @type {(task: Task) => Part} */
  function partOf({ task, role }) {
    if (role === "output") return { stage: task, names: [task], isInlet: false };
    const box = member(spec.boxes, boxOf(task)) ?? {};
    const readsHere = "source" in box && (!box.at || task === `${boxOf(task)}@${here}`);
    const isInlet = hasArrows && role === "source" && !readsHere;
    const all = namesIn(task);
    return {
      stage: (isInlet ? "@" : "") + all.map((name) => name.replace(/@.*/, "@")).join("+"),
      names: isInlet ? all : all.filter((name) => !name.endsWith(ORIGIN) && !perSite.has(name)),
      isInlet,
    };
  }
  return new Map(tasks.map((task) => [task.task, partOf(task)]));
}
