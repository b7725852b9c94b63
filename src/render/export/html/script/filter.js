// Which windows the reader has asked for.

import { WINDOW_COLUMNS } from "./columns.js";
import { data } from "./data.js";
import { Search } from "./forest.js";

/** @import { Bin, Measure, WindowRow } from "./data.js" */

/**
 * @typedef {object} Filter
 * @property {string} text Words that must all occur in a window's row.
 * @property {string?} call
 * @property {boolean} onlyFailed
 * @property {boolean} onlyIncomplete
 * @property {string?} shape
 * @property {string?} path
 * @property {string?} reaches A function's name.
 * @property {{measure: Measure, bin: Bin}?} bar Of the histogram.
 */

/** @type {Readonly<Filter>} */
export const NO_FILTER = {
  text: "",
  call: null,
  onlyFailed: false,
  onlyIncomplete: false,
  shape: null,
  path: null,
  reaches: null,
  bar: null,
};

/** @type {Map<WindowRow, string>} */
const rowTexts = new Map();

/**
 * The windows that pass a filter.
 * @param {Filter} filter
 */
export function select(filter) {
  const words = filter.text.toLowerCase().split(" ").filter(Boolean);
  const search = filter.reaches === null ? null : new Search((frame) => frame.name === filter.reaches);
  return data.windows.filter(
    (row) =>
      (filter.call === null || row.name === filter.call) &&
      (!filter.onlyFailed || row.hasFailed) &&
      (!filter.onlyIncomplete || row.problems.length > 0) &&
      (filter.shape === null || row.shape === filter.shape) &&
      (filter.path === null || row.path === filter.path) &&
      (filter.bar === null || isInBin(row, filter.bar.measure, filter.bar.bin)) &&
      (search === null || (row.details !== null && search.isIn(row.details.tree))) &&
      words.every((word) => hasWord(row, word)),
  );
}

/** @param {Filter} filter */
export function isNarrowed(filter) {
  return Object.values(filter).some(Boolean);
}

/**
 * @param {WindowRow} row
 * @param {Measure} measure
 * @param {Bin} bin
 */
export function isInBin(row, measure, [least, greatest]) {
  const value = row[measure];
  return row.isCounted && row.own !== null && value !== null && least <= value && value <= greatest;
}

/**
 * `#7` is window 7 alone.
 * @param {WindowRow} row
 * @param {string} word In lower case.
 */
function hasWord(row, word) {
  if (/^#\d+$/.test(word)) return word === `#${row.id}`;
  let text = rowTexts.get(row);
  if (text === undefined) {
    const shown = WINDOW_COLUMNS.map((column) => column.text(row));
    text = [...shown, row.args, row.own, row.shape, row.path, ...row.problems].join(" ").toLowerCase();
    rowTexts.set(row, text);
  }
  return text.includes(word);
}
