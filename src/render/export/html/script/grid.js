// A table of any length, of which only the rows in view exist. The focus stays on the table itself.

import { bindKeys, element } from "./dom.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} heading
 * @property {(row: Row) => string} text
 * @property {(row: Row) => number | string | null} [order] What it sorts by, if it does.
 * @property {number} [width] In characters. Without one it takes the room that is left.
 * @property {string} [kind] Class names. As a table narrows, it drops `extra` and then `optional` ones.
 * @property {(cell: HTMLElement, row: Row) => void} [decorate]
 */

/**
 * @template Row
 * @typedef {object} Behaviour
 * @property {(row: Row) => void} [choose] On a click, Enter or Space.
 * @property {(row: Row) => boolean} [isChosen]
 * @property {(line: HTMLElement, row: Row) => void} [decorate]
 */

/** In pixels, as in the style sheet. */
const ROW_HEIGHT = 24;
const SPARE_ROWS = 10;

/** @template Row */
export class Grid {
  /** @type {Row[]} In the order shown. */
  rows = [];
  #cursor = 0;
  /** @type {{key: (row: Row) => number | string | null, sign: number}?} */
  #order = null;
  #body = element("div", { className: "body", role: "rowgroup" });
  #host;
  #columns;
  #behaviour;

  /**
   * @param {HTMLElement} host
   * @param {Column<Row>[]} columns
   * @param {Behaviour<Row>} behaviour
   */
  constructor(host, columns, behaviour = {}) {
    this.#host = host;
    this.#columns = columns;
    this.#behaviour = behaviour;
    const headings = columns.map((column) => this.#heading(column));
    host.append(element("div", { className: "row head", role: "row" }, ...headings), this.#body);
    host.tabIndex = 0;
    host.classList.toggle("choosable", Boolean(behaviour.choose));
    host.addEventListener("scroll", () => this.draw());
    addEventListener("resize", () => this.draw());
    const page = () => Math.floor(host.clientHeight / ROW_HEIGHT) - 1;
    bindKeys(host, {
      ArrowDown: () => this.#step(1),
      ArrowUp: () => this.#step(-1),
      PageDown: () => this.#step(page()),
      PageUp: () => this.#step(-page()),
      End: () => this.#step(Infinity),
      Home: () => this.#step(-Infinity),
      Enter: () => this.#choose(this.#cursor),
      " ": () => this.#choose(this.#cursor),
    });
  }

  /** @returns {Row | undefined} The row under the cursor. */
  get current() {
    return this.rows[this.#cursor];
  }

  /**
   * Replaces the rows. The cursor stays on its row if that is still there.
   * @param {Row[]} rows
   */
  show(rows) {
    const before = this.current;
    this.rows = this.#sorted(rows);
    this.#body.style.height = `${Math.max(rows.length, 1) * ROW_HEIGHT}px`;
    this.#host.ariaRowCount = String(rows.length + 1);
    this.moveTo(before);
  }

  /** @param {Row | undefined} row The first row stands in for one that isn't there. */
  moveTo(row) {
    this.#moveToIndex(row === undefined ? 0 : this.rows.indexOf(row));
  }

  draw() {
    const first = Math.max(0, Math.floor(this.#host.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const end = first + Math.ceil(innerHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const lines = this.rows.slice(first, end).map((row, at) => this.#line(row, first + at));
    this.#body.style.paddingTop = `${first * ROW_HEIGHT}px`;
    this.#body.replaceChildren(...lines);
  }

  /** @param {number} rows */
  #step(rows) {
    this.#host.scrollIntoView({ block: "nearest" });
    this.#moveToIndex(this.#cursor + rows);
  }

  /** @param {number} index */
  #moveToIndex(index) {
    const host = this.#host;
    this.#cursor = Math.max(0, Math.min(index, this.rows.length - 1));
    const top = this.#cursor * ROW_HEIGHT;
    // The headings cover one row.
    host.scrollTop = Math.min(top, Math.max(host.scrollTop, top + 2 * ROW_HEIGHT - host.clientHeight));
    host.setAttribute("aria-activedescendant", `${host.id}-${this.#cursor}`);
    this.draw();
  }

  /** @param {number} index */
  #choose(index) {
    if (index >= this.rows.length) return;
    this.#moveToIndex(index);
    this.#behaviour.choose?.(this.rows[index]);
  }

  /** @param {Column<Row>} column */
  #heading(column) {
    const key = column.order;
    const label = element(key ? "button" : "span", {}, column.heading);
    const cell = cellOf(column, "columnheader", column.heading);
    cell.replaceChildren(label);
    if (!key) return cell;
    label.onclick = () => {
      const firstSign = column.kind?.includes("number") ? -1 : 1;
      const sign = this.#order?.key === key ? -this.#order.sign : firstSign;
      this.#order = { key, sign };
      this.#host.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
      cell.ariaSort = sign > 0 ? "ascending" : "descending";
      this.rows = this.#sorted(this.rows);
      this.#moveToIndex(0);
    };
    return cell;
  }

  /**
   * What is unknown comes last either way.
   * @param {Row[]} rows
   */
  #sorted(rows) {
    if (!this.#order) return rows;
    const { key, sign } = this.#order;
    return [...rows].sort((one, other) => {
      const [a, b] = [key(one), key(other)];
      if (a === b) return 0;
      if (a === null || b === null) return a === null ? 1 : -1;
      return a < b ? -sign : sign;
    });
  }

  /**
   * @param {Row} row
   * @param {number} index
   */
  #line(row, index) {
    const cells = this.#columns.map((column) => {
      const cell = cellOf(column, "gridcell", column.text(row));
      column.decorate?.(cell, row);
      return cell;
    });
    const id = `${this.#host.id}-${index}`;
    const line = element("div", { id, className: "row", role: "row" }, ...cells);
    line.ariaRowIndex = String(index + 2);
    line.ariaSelected = String(this.#behaviour.isChosen?.(row) ?? false);
    line.classList.toggle("cursor", index === this.#cursor);
    line.onclick = () => this.#choose(index);
    this.#behaviour.decorate?.(line, row);
    return line;
  }
}

/**
 * @param {{width?: number, kind?: string}} column
 * @param {string} role
 * @param {string} text
 */
function cellOf({ width, kind = "" }, role, text) {
  const cell = element("span", { role, className: kind }, text);
  if (width) cell.style.flex = `0 0 calc(${width}ch + 12px)`;
  if (text.length > (width ?? 0)) cell.title = text;
  return cell;
}
