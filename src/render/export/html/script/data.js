// What ptslice wrote into the page.

/**
 * @typedef {object} Data
 * @property {boolean} emulated
 * @property {string} clock
 * @property {number} selected How many windows are selected, listed or not.
 * @property {number} counted How many of them go into sums.
 * @property {string} included The classes that trees and ledgers cover.
 * @property {Histograms} histograms
 * @property {CallRow[]} calls
 * @property {ShapeRow[]} shapes
 * @property {PathRow[]} paths
 * @property {WindowRow[]} windows
 * @property {FunctionRow[]} functions
 * @property {EdgeRow[]} edges
 * @property {MarkRow[]} marks
 * @property {{frames: Frame[], subtrees: Subtree[], profile: number, legend: Swatch[]}} trees
 * @property {{items: Item[], places: Place[], distinct: Ledger[]}} ledgers
 * @property {Answer[]} answers
 */

/**
 * @typedef {object} WindowRow
 * @property {number} id
 * @property {string} name
 * @property {string} args
 * @property {string} result
 * @property {number?} ret
 * @property {boolean} hasFailed
 * @property {number?} tid
 * @property {string?} comm
 * @property {number?} own
 * @property {number?} leftOut
 * @property {number?} time
 * @property {string?} start
 * @property {string?} shape
 * @property {string?} path
 * @property {string[]} problems
 * @property {boolean} isCounted
 * @property {Details?} details
 */

/**
 * @typedef {object} CallRow
 * @property {string} name
 * @property {number} count
 * @property {number} failed
 * @property {number} incomplete
 * @property {number?} least
 * @property {number?} median
 * @property {number?} greatest
 * @property {number?} slowest
 * @property {Histograms} histograms
 */

/**
 * @typedef {{tree: number, ledger: number, answers: number[]}} Details
 * @typedef {"own" | "time"} Measure
 * @typedef {[least: number, greatest: number, count: number]} Bin
 * @typedef {Record<Measure, Bin[]>} Histograms
 * @typedef {{id: string, name: string, count: number, own: number, errno: string?}} Group
 * @typedef {Group & {label: string}} ShapeRow
 * @typedef {Group & {parting: string?}} PathRow
 * @typedef {{name: string, self: number, inclusive: number, calls: number}} FunctionRow
 * @typedef {{caller: string, callee: string, calls: number}} EdgeRow
 * @typedef {{time: string, label: string, next: number?}} MarkRow
 * @typedef {{kind: string, name: string, colour: string?}} Frame
 * @typedef {[frame: number, calls: number, self: number, inclusive: number, children: number[]]} Subtree
 * @typedef {{kind: string, colour: string}} Swatch
 * @typedef {{key: string, noun: string, plural: string, hasPlaces: boolean}} Item
 * @typedef {{item: string, name: string, kind: string, object: string, line: string}} Place
 * @typedef {{totals: (number | null)[], entries: [place: number, count: number][]}} Ledger
 * @typedef {{text: string, isInferred: boolean, chain: string[]}} Answer
 */

/** @param {string} base64 Of JSON in gzip. */
function unpack(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(json).json();
}

/** @type {Data} */
export const data = await unpack(document.getElementById("data")?.textContent ?? "");
