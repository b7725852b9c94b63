// The columns of the tables that list the recording.

import { data } from "./data.js";
import { briefCall, duration, grouped, shortId, thread } from "./wording.js";

/** @import { CallRow, FunctionRow, Group, MarkRow, PathRow, ShapeRow, WindowRow } from "./data.js" */
/** @import { Column } from "./grid.js" */

/**
 * @template Row
 * @param {string} heading
 * @param {(row: Row) => number?} value
 * @param {Partial<Column<Row>>} more
 * @returns {Column<Row>}
 */
export function numberColumn(heading, value, more = {}) {
  return { heading, text: (row) => grouped(value(row)), order: value, width: 9, kind: "number", ...more };
}

/**
 * @template Row
 * @param {string} heading
 * @param {(row: Row) => string} text
 * @param {Partial<Column<Row>>} more
 * @returns {Column<Row>}
 */
export function textColumn(heading, text, more = {}) {
  return { heading, text, order: text, ...more };
}

/**
 * None in an emulated recording, whose times mean nothing.
 * @template Row
 * @param {string} heading
 * @param {(row: Row) => number?} ns
 */
function timeColumns(heading, ns) {
  if (data.emulated) return [];
  return [numberColumn(heading, ns, { text: (row) => duration(ns(row)), width: 8, kind: "number optional" })];
}

/** @param {number} count */
function unlessZero(count) {
  return count ? grouped(count) : "";
}

/** @type {Column<WindowRow>[]} */
export const WINDOW_COLUMNS = [
  numberColumn("id", (row) => row.id, {
    text: (row) => String(row.id),
    width: Math.max(3, String(data.windows.at(-1)?.id ?? 0).length),
  }),
  textColumn("call", briefCall, {
    decorate: (cell, row) => cell.classList.toggle("incomplete", row.problems.length > 0),
  }),
  textColumn("result", (row) => row.result, {
    order: (row) => row.ret,
    width: 8,
    decorate: (cell, row) => cell.classList.toggle("bad", row.hasFailed),
  }),
  textColumn("thread", thread, { width: 9, kind: "extra dim" }),
  numberColumn("own", (row) => row.own, { width: 7 }),
  ...timeColumns("time", (/** @type {WindowRow} */ row) => row.time),
  textColumn("shape", (row) => (row.shape ? shortId(row.shape) : "incomplete"), {
    width: 10,
    kind: "extra dim",
  }),
];

/** @type {Column<CallRow>[]} */
export const CALL_COLUMNS = [
  textColumn("call", (row) => row.name),
  numberColumn("calls", (row) => row.count, { width: 7 }),
  numberColumn("failed", (row) => row.failed, {
    text: (row) => unlessZero(row.failed),
    width: 7,
    kind: "number bad",
  }),
  numberColumn("incomplete", (row) => row.incomplete, {
    text: (row) => unlessZero(row.incomplete),
    kind: "number extra caution",
  }),
  numberColumn("min own", (row) => row.least, { width: 8, kind: "number extra" }),
  numberColumn("median", (row) => row.median, { width: 8 }),
  numberColumn("max", (row) => row.greatest, { width: 8 }),
  ...timeColumns("slowest", (/** @type {CallRow} */ row) => row.slowest),
];

/**
 * @param {string} id The heading of the ids.
 * @param {string} own That of the instructions.
 * @returns {Column<Group>[]}
 */
function groupColumns(id, own) {
  return [
    textColumn(id, (row) => shortId(row.id), { width: 8, kind: "extra dim" }),
    textColumn("call", (row) => row.name, { width: 10 }),
    numberColumn("calls", (row) => row.count, { width: 6 }),
    numberColumn(own, (row) => row.own, { width: 9, kind: "number extra" }),
    textColumn("error", (row) => row.errno ?? "", { width: 7, kind: "bad" }),
  ];
}

/** @type {Column<ShapeRow>[]} */
export const SHAPE_COLUMNS = [
  ...groupColumns("shape", "mean own"),
  textColumn("what sets it apart", (row) => row.label),
];

/** @type {Column<PathRow>[]} */
export const PATH_COLUMNS = [
  ...groupColumns("path", "own"),
  textColumn("leaves the commonest at", (row) => row.parting ?? "(not compared)"),
];

/** @type {Column<FunctionRow>[]} */
export const FUNCTION_COLUMNS = [
  textColumn("function, over all windows", (row) => row.name),
  numberColumn("self", (row) => row.self, { width: 11 }),
  numberColumn("inclusive", (row) => row.inclusive, { width: 13, kind: "number optional" }),
  numberColumn("calls", (row) => row.calls),
];

/** @type {Column<MarkRow>[]} */
export const MARK_COLUMNS = [
  { heading: `time (${data.clock})`, text: (row) => row.time, width: data.marks.at(-1)?.time.length },
  textColumn("mark", (row) => row.label),
  numberColumn("next window", (row) => row.next, { text: (row) => String(row.next ?? ""), width: 11 }),
];
