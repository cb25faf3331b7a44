// @ts-check
// Lines over time or dots over a number, with the values under the pointer in the legend.

/** @import { Answer } from "../../core/answers.js" */
import { h } from "../../core/dom.js";
import { NONE, brief, time } from "../../core/format.js";
import { asText } from "../../core/json.js";
import { greatest, least } from "../../core/lists.js";
import { isTime } from "../../core/sql.js";
import { axis, numberScale, placed, rules, timeScale } from "../../parts/axis.js";
import { empty } from "../../parts/pieces.js";
import { leftOut } from "../../parts/table.js";
import { EXTENT, dots, line, nearest, seriesOf } from "./series.js";
import { MAX_SERIES, shape } from "./shapes.js";

const MAX_DOTTED_POINTS = 40;
/** A series has a value in the legend if it has a point within this share of the axis. */
const NEAR = 0.01;

/**
 * Does the costly work once, and returns what draws it.
 * @param {Answer} answer
 * @param {number} x A column's number
 * @param {number} y
 * @param {() => void} redraw
 */
export function plot(answer, x, y, redraw) {
  const all = seriesOf(answer, x, y);
  const series = all.slice(0, MAX_SERIES);
  const [xName, yName] = [answer.columns[x].name, answer.columns[y].name];
  if (!series.length) return () => empty(`No row has both ${xName} and ${yName}.`);

  const points = series.flatMap((one) => one.points);
  const [xs, ys] = [points.map((one) => one.x), points.map((one) => one.y).filter(isFinite)];
  const overTime = isTime(answer.columns[x]);
  const across = (overTime ? timeScale : numberScale)(least(xs), greatest(xs));
  const up = numberScale(least(ys), greatest(ys));
  const paths = series.map(({ points }) => ({
    line: overTime && line(points, across, up),
    dots: !overTime || points.length <= MAX_DOTTED_POINTS ? dots(points, across, up) : [],
  }));
  const widest = greatest(up.ticks.map((tick) => tick.label.length));
  /** @type {number | undefined} */
  let pointer;
  let pixel = { x: 1, y: 1 };

  /** The drawing is stretched to fill its area, and the shapes of its dots must not be. */
  function measure() {
    const area = document.querySelector(".plot .area");
    if (!area?.clientWidth || !area.clientHeight) return;
    const now = { x: EXTENT / area.clientWidth, y: EXTENT / area.clientHeight };
    if (now.x === pixel.x && now.y === pixel.y) return;
    pixel = now;
    redraw();
  }

  /** @param {number} [place] */
  function point(place) {
    pointer = place;
    redraw();
  }

  /** @param {PointerEvent & { currentTarget: Element }} event */
  function onpointermove({ clientX, currentTarget }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    point((clientX - left) / width);
  }

  return () => {
    requestAnimationFrame(measure);
    const read = series.map((one) => nearest(one.points, across, pointer ?? 1));
    const at = nearest(
      read.toSorted((a, b) => a.x - b.x),
      across,
      pointer ?? 1,
    );
    const keys = series.map(({ name }, n) => {
      const isNear = Math.abs(across.at(read[n].x) - across.at(at.x)) < NEAR;
      return h(
        `li.series-${n}`,
        h(
          "svg.stroke",
          { viewBox: "0 0 28 12" },
          overTime && h("path.line", { d: "M1 6H27" }),
          paths[n].dots.length > 0 && dotted(["M14 6"], shape(n)),
        ),
        name || yName,
        h("strong", isNear ? brief(asText(read[n].row[y] ?? "NULL")) : NONE),
      );
    });
    return h(
      "div",
      h(
        "div.plot",
        {
          role: "img",
          "aria-label": `${yName} over ${xName}`,
          style: { "--label": `${widest}ch` },
        },
        axis(up, "up"),
        h(
          "div.area",
          { onpointermove, onpointerleave: () => point() },
          rules(up, "up"),
          h(
            "svg",
            { viewBox: `0 0 ${EXTENT} ${EXTENT}`, preserveAspectRatio: "none" },
            paths.map(({ line, dots }, n) =>
              h(
                `g.series-${n}`,
                line && h("path.line", { d: line }),
                dots.length > 0 && dotted(dots, shape(n, pixel)),
              ),
            ),
          ),
          pointer !== undefined && h("span.cursor", placed(across.at(at.x))),
        ),
        axis(across, "across"),
      ),
      h(
        "ul.legend",
        h("li", `Near ${overTime ? `${time(at.x)} UTC` : brief(asText(at.row[x]))}:`),
        keys,
      ),
      leftOut(MAX_SERIES, all.length, "series"),
    );
  };
}

/**
 * @param {string[]} moves
 * @param {string} dot
 */
const dotted = (moves, dot) => h("path.dots", { d: moves.join(dot) + dot });
