// @ts-check
// DuckDB's names and types.

/** @import { Column } from "./answers.js" */

const NUMBER = /^(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+, ?\d+\))$/;
const TIME = /^(TIMESTAMP[A-Z_ ]*|DATE)$/;

/** @param {Column} column */
export const isNumber = (column) => NUMBER.test(column.type);

/** @param {Column} column */
export const isTime = (column) => TIME.test(column.type);

/** @param {Column} column */
export const typeOf = (column) => column.type.replace(" WITH TIME ZONE", "TZ").toLowerCase();

/** @param {string} text */
export const literal = (text) => `'${text.replaceAll("'", "''")}'`;

/**
 * Always in quotes, since a plain word may be a keyword.
 * @param {string} name
 */
export const quoted = (name) => `"${name.replaceAll('"', '""')}"`;
