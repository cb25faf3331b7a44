// @ts-check
// The shape of each series' dots, so that colour is not all that tells them apart.

/** The x and y of each corner, in pixels from the middle. The first series has round dots. */
const CORNERS = [
  [],
  [-3, -3, 3, -3, 3, 3, -3, 3], // square
  [0, -4, 4, 3, -4, 3], // triangle
  [-4, -4, 4, 4, 0, 0, 4, -4, -4, 4, 0, 0], // cross
  [0, -4.5, 4, 0, 0, 4.5, -4, 0], // diamond
  [-5, 0, 5, 0, 0, 0, 0, -5, 0, 5, 0, 0], // plus
  [0, 4, 4, -3, -4, -3], // inverted triangle
  [-4, -3, 4, 3, 4, -3, -4, 3], // bow tie
];

export const MAX_SERIES = CORNERS.length;

/**
 * The commands that draw a series' dot around a path's current point.
 * @param {number} series
 * @param {{ x: number, y: number }} [pixel] In the path's units
 */
export function shape(series, pixel = { x: 1, y: 1 }) {
  const corners = CORNERS[series];
  const steps = corners.map((place, n) => {
    const step = (place - (corners[n - 2] ?? 0)) * (n % 2 ? pixel.y : pixel.x);
    return Math.round(step * 10) / 10;
  });
  return steps.length ? `m${steps.join(" ")}z` : "h0";
}
