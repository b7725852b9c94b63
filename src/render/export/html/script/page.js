// Holds the filter and the open window, and draws the page from them.

import { WINDOW_COLUMNS } from "./columns.js";
import { data } from "./data.js";
import { Detail } from "./detail.js";
import { bindKeys, byId, control, hasModifier } from "./dom.js";
import { NO_FILTER, select } from "./filter.js";
import { Grid } from "./grid.js";
import { Histogram } from "./histogram.js";
import { Overview } from "./overview.js";
import { Toolbar } from "./toolbar.js";
import { grouped } from "./wording.js";

/** @import { WindowRow } from "./data.js" */
/** @import { Filter } from "./filter.js" */

class Page {
  /** @type {Filter} */
  #filter = NO_FILTER;
  /** @type {WindowRow[]} Those that pass it. */
  #passing = [];
  /** @type {string?} The id of the open window, which may not be in the page. */
  #opened = idInAddress();
  /** @param {Partial<Filter>} change */
  #narrow = (change) => {
    this.#filter = { ...this.#filter, ...change };
    this.#showList();
    this.#showDetail();
  };
  /** @param {number?} id The address names it, so that it can be linked to. */
  #open = (id) => {
    if (id !== null || this.#opened !== null) location.hash = id === null ? "all" : `w${id}`;
    this.#followAddress();
    this.#bringIntoView();
  };
  #toolbar = new Toolbar(this.#narrow);
  #overview = new Overview(this.#narrow, this.#open);
  #histogram = new Histogram(this.#narrow);
  #detail = new Detail(this.#narrow);
  #list = new Grid(byId("windows"), WINDOW_COLUMNS, {
    choose: (row) => this.#open(row.id),
    isChosen: (row) => String(row.id) === this.#opened,
  });

  start() {
    this.#bindControls();
    addEventListener("hashchange", () => {
      if (this.#followAddress()) this.#bringIntoView();
    });
    this.#narrow({});
    this.#bringIntoView();
  }

  #bindControls() {
    const close = () => {
      this.#open(null);
      byId("windows").focus();
    };
    byId("close").onclick = close;
    bindKeys(control("filter"), {
      ArrowDown: () => byId("windows").focus(),
      Enter: () => this.#open((this.#typedRow ?? this.#list.rows.at(0))?.id ?? null),
    });
    /** @type {Record<string, () => void>} */
    const shortcuts = {
      "/": () => control("search").focus(),
      f: () => control("filter").focus(),
      w: () => byId("windows").focus(),
      g: () => byId("flame").focus(),
      t: () => byId("tree").focus(),
      Escape: close,
    };
    addEventListener("keydown", (event) => {
      const isTyping = event.target instanceof Element && event.target.matches("[type=search], select");
      if (isTyping || hasModifier(event) || !(event.key in shortcuts)) return;
      event.preventDefault();
      shortcuts[event.key]();
    });
  }

  /** Returns whether that changed the open window. */
  #followAddress() {
    if (idInAddress() === this.#opened) return false;
    this.#opened = idInAddress();
    this.#showDetail();
    return true;
  }

  #showList() {
    this.#passing = select(this.#filter);
    this.#toolbar.show(this.#filter);
    this.#overview.show(this.#filter);
    this.#histogram.show(this.#filter, this.#passing);
    this.#list.show(this.#passing);
    if (this.#typedRow) this.#list.moveTo(this.#typedRow);
    const part = this.#passing.length < data.selected ? `${grouped(this.#passing.length)} of ` : "";
    byId("windows-count").textContent = part + grouped(data.selected);
  }

  #showDetail() {
    const row = this.#openRow;
    byId("close").hidden = this.#opened === null;
    this.#list.draw();
    if (row) this.#detail.showWindow(row, this.#filter);
    else if (this.#opened !== null) this.#detail.showMissing(this.#opened);
    else this.#detail.showSum(this.#passing, this.#filter);
  }

  /** In a narrow page, the detail lies below the list. */
  #bringIntoView() {
    if (this.#opened === null) return;
    const row = this.#openRow;
    if (row && this.#passing.includes(row)) this.#list.moveTo(row);
    byId("subject").scrollIntoView({ block: "start" });
  }

  /** The window whose id is the filter's text. Others may have that number in their rows too. */
  get #typedRow() {
    const text = this.#filter.text.trim();
    return this.#passing.find((row) => String(row.id) === text);
  }

  get #openRow() {
    return data.windows.find((row) => String(row.id) === this.#opened);
  }
}

function idInAddress() {
  return /^#w(\d+)$/.exec(location.hash)?.[1] ?? null;
}

byId("app").hidden = false;
new Page().start();
byId("loading").remove();
