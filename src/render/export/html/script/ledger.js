// What windows cost beside their instructions, and where.

import { numberColumn, textColumn } from "./columns.js";
import { data } from "./data.js";
import { byId, element } from "./dom.js";
import { Grid } from "./grid.js";
import { counted, grouped } from "./wording.js";

/** @import { Item, Place } from "./data.js" */
/** @import { Column } from "./grid.js" */
/** @typedef {Place & {mean: number}} Entry */

const { items, places, distinct } = data.ledgers;

/** @type {Column<Entry>[]} */
const ENTRY_COLUMNS = [
  numberColumn("count", (row) => row.mean, { width: 8 }),
  textColumn("place", (row) => row.name),
  textColumn("what", (row) => `${row.kind} ${row.object}`.trim()),
];
if (places.some((place) => place.line)) {
  ENTRY_COLUMNS.push(textColumn("line", (row) => row.line, { kind: "optional dim" }));
}

export class LedgerCard {
  /** @type {Map<number, number>} How many windows have each distinct ledger. */
  #uses = new Map();
  #windows = 0;
  /** @type {Item?} The one whose places are listed. */
  #chosen = null;
  #grid = new Grid(byId("places"), ENTRY_COLUMNS);
  #tiles = items.map((item) => {
    const onclick = () => {
      this.#chosen = this.#chosen === item ? null : item;
      this.#listPlaces();
    };
    return element("button", { id: `item-${item.key}`, disabled: !item.hasPlaces, onclick });
  });

  constructor() {
    byId("items").append(...this.#tiles);
  }

  /** @param {number[]} ledgers Each window's. */
  show(ledgers) {
    byId("ledger").hidden = !ledgers.length;
    this.#windows = ledgers.length;
    this.#uses.clear();
    for (const ledger of ledgers) this.#uses.set(ledger, (this.#uses.get(ledger) ?? 0) + 1);
    const extent = ledgers.length > 1 ? `mean of ${counted(ledgers.length, "window")}, ` : "";
    byId("ledger-extent").textContent = extent + data.included;
    this.#tiles.forEach((tile, item) => {
      const mean = this.#meanOf(item);
      tile.hidden = mean === null;
      tile.classList.toggle("dim", mean === 0);
      const { noun, plural } = items[item];
      tile.replaceChildren(element("b", {}, grouped(mean)), ` ${mean === 1 ? noun : plural}`);
    });
    this.#listPlaces();
  }

  /**
   * It is unknown if any window's count is.
   * @param {number} item
   */
  #meanOf(item) {
    let sum = 0;
    for (const [ledger, times] of this.#uses) {
      const total = distinct[ledger].totals[item];
      if (total === null) return null;
      sum += total * times;
    }
    return sum / (this.#windows || 1);
  }

  #listPlaces() {
    this.#tiles.forEach((tile, item) => (tile.ariaPressed = String(items[item] === this.#chosen)));
    const isShown = this.#chosen !== null && !this.#tiles[items.indexOf(this.#chosen)].hidden;
    byId("places").hidden = !isShown;
    if (isShown) this.#grid.show(this.#entries());
  }

  #entries() {
    /** @type {Map<number, number>} */
    const sums = new Map();
    for (const [ledger, times] of this.#uses) {
      for (const [place, count] of distinct[ledger].entries) {
        if (places[place].item === this.#chosen?.key) sums.set(place, (sums.get(place) ?? 0) + count * times);
      }
    }
    const entries = [...sums].map(([place, sum]) => ({ ...places[place], mean: sum / this.#windows }));
    return entries.sort((a, b) => b.mean - a.mean || a.name.localeCompare(b.name));
  }
}
