// How numbers and calls are spelled.

/** @import { WindowRow } from "./data.js" */

const DECIMALS = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const UNITS = [
  { unit: "s", size: 1e9 },
  { unit: "ms", size: 1e6 },
  { unit: "µs", size: 1e3 },
];

/**
 * A small mean keeps its first digits, so that it doesn't read as 0.
 * @param {number?} number
 */
export function grouped(number) {
  if (number === null) return "?";
  return (number < 0.1 ? DIGITS : DECIMALS).format(number);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  return whole ? `${((100 * part) / whole).toFixed(1)}%` : "";
}

/** @param {number?} ns */
export function duration(ns) {
  if (ns === null) return "?";
  const fit = UNITS.find(({ size }) => ns >= size);
  return fit ? `${(ns / fit.size).toFixed(1)} ${fit.unit}` : `${ns} ns`;
}

/**
 * Enough of a shape's or a path's id for `--shape` or `--path`.
 * @param {string} id
 */
export function shortId(id) {
  return id.slice(2, 10);
}

/** @param {WindowRow} row */
export function thread(row) {
  return [row.comm, row.tid].filter((part) => part !== null).join("/");
}

/**
 * A table has little room, and the strings tell calls apart best.
 * @param {WindowRow} row
 */
export function briefCall(row) {
  const strings = row.args.match(/"(?:[^"\\]|\\.)*"/g);
  return `${row.name} ${strings ? strings.join(" ") : row.args}`;
}

/** @param {string} name A function's, such as `v9fs_vfs_lookup [9p]`. */
export function withoutModule(name) {
  return name.split(" [")[0];
}
