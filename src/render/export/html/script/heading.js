// Says what the detail is of, and what it lacks.

import { data } from "./data.js";
import { byId, element } from "./dom.js";
import { counted, duration, grouped, shortId, thread } from "./wording.js";

/** @import { WindowRow } from "./data.js" */

/**
 * @param {WindowRow} row
 * @param {number} instructions Those in its tree.
 */
export function headWindow(row, instructions) {
  const result = element("b", { className: row.hasFailed ? "result bad" : "result" }, row.result);
  const id = element("span", { className: "dim" }, `#${row.id} `);
  const facts = [
    row.details && `${counted(instructions, "instruction")} (${data.included})`,
    row.leftOut && `${grouped(row.leftOut)} of other classes left out`,
    thread(row),
    row.start && `at ${row.start} (${data.clock})`,
    !data.emulated && row.time !== null && `${duration(row.time)} from entry to exit`,
    row.shape && `shape ${shortId(row.shape)}`,
    row.path && `path ${shortId(row.path)}`,
  ];
  const cautions = row.problems.map((problem) => `incomplete: ${problem}`);
  if (row.problems.length) cautions.push("the tree and the ledger cover only what was traced");
  if (row.own === null) cautions.push("the classes are guesses, and so are the callers after a gap");
  if (!row.details) cautions.push(`its tree lies past --detail; \`ptslice show -w ${row.id}\` has it`);
  head([id, element("b", {}, row.name), `(${row.args}) = `, result], facts.filter(Boolean), cautions);
}

/**
 * @param {object} sum
 * @param {string} sum.title
 * @param {number} sum.instructions
 * @param {number} sum.windows How many are in the tree.
 * @param {number} sum.incomplete How many pass the filter, but aren't counted.
 * @param {number} sum.bare How many lack details, and may pass the filter.
 */
export function headSum({ title, instructions, windows, incomplete, bare }) {
  const facts = [
    `${counted(instructions, "instruction")} (${data.included}) in ${counted(windows, "window")}`,
  ];
  if (incomplete) facts.push(`${counted(incomplete, "incomplete window")} listed but not summed`);
  const cautions = [];
  if (bare) {
    cautions.push(
      `${counted(bare, "window")} past --detail: missing from the ledger, the answers, ` +
        "a filter's tree and a function's windows",
    );
  }
  head([element("b", {}, title)], facts, cautions);
}

/** @param {string} id */
export function headMissing(id) {
  const hint = "the recording has no such window, or the export's flags left it out";
  head([element("b", {}, `Window ${id} is not in this page`)], [], [hint]);
}

/**
 * @param {(Node | string)[]} title
 * @param {unknown[]} facts
 * @param {string[]} cautions
 */
function head(title, facts, cautions) {
  byId("scope").replaceChildren(...title);
  byId("facts").textContent = facts.join(" · ");
  byId("cautions").replaceChildren(...cautions.map((text) => element("li", {}, text)));
}
