// @ts-check
// Reading the API's JSON without losing a digit, or taking a name for one of JavaScript's own.

/** @type {JSON & { rawJSON?: (text: string) => object }} */
const json = JSON;

/** Older browsers do not show a parser the text of a number. */
export const KEEPS_DIGITS = json.rawJSON !== undefined;

/**
 * A number that JavaScript would round or spell differently, such as 2^53 + 1 or 1.50, becomes an
 * object that holds its text. `asText` and `asNumber` take both kinds.
 * @param {string} text
 * @returns {any}
 */
export function parseExactly(text) {
  /** @type {(key: string, value: unknown, context?: { source?: string }) => unknown} */
  const revive = (_, value, context) =>
    typeof value === "number" && context?.source && context.source !== String(value)
      ? (json.rawJSON?.(context.source) ?? value)
      : value;
  return JSON.parse(text, revive);
}

/**
 * Text as it is, and any other value as the API wrote it.
 * @param {unknown} value
 */
export function asText(value) {
  return typeof value === "string" ? value : JSON.stringify(value ?? null);
}

/**
 * The nearest number, or NaN for NULL and for what is not one.
 * @param {unknown} value
 */
export function asNumber(value) {
  return typeof value === "number" ? value : Number(asText(value));
}

/**
 * A member whose name comes from the data, where a site may be called `constructor`.
 * @template T
 * @param {Record<string, T> | undefined} record
 * @param {string} name
 */
export function member(record, name) {
  return record && Object.hasOwn(record, name) ? record[name] : undefined;
}
