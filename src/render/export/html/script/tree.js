// The call tree, whose rows fold.

import { bindKeys, byId } from "./dom.js";
import { Grid } from "./grid.js";
import { grouped } from "./wording.js";

/** @import { Frame } from "./data.js" */
/** @import { Context } from "./forest.js" */
/** @import { Column } from "./grid.js" */

/** A tree starts with about this many rows. */
const OPEN_ROWS = 24;

export class Tree {
  /** @type {Context[]} */
  #tops = [];
  /** @type {Set<Context>} */
  #opened = new Set();
  /** @type {Map<Context, string>} */
  #badges = new Map();
  /** @type {(frame: Frame) => boolean} */
  #isFound = () => false;
  /** @type {Grid<Context>} */
  #grid;

  constructor() {
    /** @type {Column<Context>[]} */
    const columns = [
      treeColumn("inclusive", (row) => row.inclusive, "number"),
      treeColumn("self", (row) => row.self, "number optional dim"),
      { heading: "calls", text: (row) => grouped(row.calls), width: 7, kind: "number optional dim" },
      { heading: "function", text: labelOf, kind: "name", decorate: (cell, row) => this.#mark(cell, row) },
    ];
    this.#grid = new Grid(byId("tree"), columns, {
      choose: (row) => this.#setOpen(row, !this.#opened.has(row)),
      decorate: (line, row) => {
        line.ariaLevel = String(row.depth - this.#tops[0].depth + 1);
        if (row.children.length) line.ariaExpanded = String(this.#opened.has(row));
      },
    });
    bindKeys(byId("tree"), { ArrowRight: () => this.#goIn(), ArrowLeft: () => this.#goOut() });
  }

  /**
   * Opens the greatest calls, and the way to each badge.
   * @param {Context} top
   * @param {Map<Context, string>} badges Words beside contexts; empty for one that is only revealed.
   */
  show(top, badges) {
    this.#tops = top.parent ? [top] : top.children;
    this.#opened = greatestContexts(this.#tops);
    this.#badges = badges;
    for (const context of badges.keys()) {
      for (let caller = context.parent; caller; caller = caller.parent) this.#opened.add(caller);
    }
    this.#list();
    this.#grid.moveTo([...badges.keys()].at(0));
  }

  /** @param {(frame: Frame) => boolean} isFound */
  highlight(isFound) {
    this.#isFound = isFound;
    this.#grid.draw();
  }

  #list() {
    /** @type {Context[]} */
    const rows = [];
    /** @param {Context} context */
    const add = (context) => {
      rows.push(context);
      if (this.#opened.has(context)) context.children.forEach(add);
    };
    this.#tops.forEach(add);
    this.#grid.show(rows);
  }

  /**
   * @param {Context} context
   * @param {boolean} isOpen
   */
  #setOpen(context, isOpen) {
    if (isOpen) this.#opened.add(context);
    else this.#opened.delete(context);
    this.#list();
  }

  #goIn() {
    const row = this.#grid.current;
    if (!row?.children.length) return;
    if (this.#opened.has(row)) this.#grid.moveTo(row.children[0]);
    else this.#setOpen(row, true);
  }

  #goOut() {
    const row = this.#grid.current;
    if (!row) return;
    if (this.#opened.has(row) && row.children.length) this.#setOpen(row, false);
    else if (row.parent && !this.#tops.includes(row)) this.#grid.moveTo(row.parent);
  }

  /**
   * @param {HTMLElement} cell
   * @param {Context} context
   */
  #mark(cell, context) {
    cell.style.setProperty("--depth", String(context.depth - this.#tops[0].depth));
    cell.classList.toggle("found", this.#isFound(context.frame));
    cell.classList.toggle("caution", !context.frame.colour);
    const badge = this.#badges.get(context);
    if (badge) cell.dataset.badge = badge;
  }
}

/**
 * @param {string} heading
 * @param {(context: Context) => number} instructions
 * @param {string} kind
 * @returns {Column<Context>}
 */
function treeColumn(heading, instructions, kind) {
  /** @param {Context} context */
  const text = (context) => (context.frame.kind === "gap" ? "?" : grouped(instructions(context)));
  return { heading, text, width: 11, kind };
}

/** @param {Context} context */
function labelOf({ frame }) {
  return frame.colour && frame.kind !== "own" ? `${frame.name} (${frame.kind})` : frame.name;
}

/**
 * Those to open for a first look.
 * @param {Context[]} tops
 */
function greatestContexts(tops) {
  const opened = new Set();
  const waiting = [...tops];
  while (opened.size === 0 || opened.size + waiting.length < OPEN_ROWS) {
    const greatest = waiting.sort((a, b) => a.inclusive - b.inclusive).pop();
    if (!greatest) break;
    opened.add(greatest);
    for (const child of greatest.children) waiting.push(child);
  }
  return opened;
}
