// The tabs that sum up the recording. Choosing a row narrows the filter.

import { CALL_COLUMNS, FUNCTION_COLUMNS, MARK_COLUMNS, PATH_COLUMNS, SHAPE_COLUMNS } from "./columns.js";
import { data } from "./data.js";
import { bindKeys, byId, control } from "./dom.js";
import { NO_FILTER } from "./filter.js";
import { Grid } from "./grid.js";
import { onlyCall } from "./toolbar.js";
import { grouped, withoutModule } from "./wording.js";

/** @import { Group } from "./data.js" */
/** @import { Filter } from "./filter.js" */

const commonestShapes = [...data.shapes].sort((a, b) => b.count - a.count);
const shapeOfPath = new Map(data.windows.map((row) => [row.path, row.shape]));

export class Overview {
  /** @type {Filter} */
  #filter = NO_FILTER;
  #grids;

  /**
   * @param {(change: Partial<Filter>) => void} narrow
   * @param {(id: number?) => void} open
   */
  constructor(narrow, open) {
    /**
     * Choosing a row again takes the choice back.
     * @template Row
     * @param {"call" | "shape" | "path" | "reaches"} key
     * @param {(row: Row) => string} valueOf
     * @param {(value: string?) => Partial<Filter>} changeTo
     */
    const toggling = (key, valueOf, changeTo) => {
      /** @param {Row} row */
      const isChosen = (row) => this.#filter[key] === valueOf(row);
      /** @param {Row} row */
      const choose = (row) => {
        open(null);
        narrow(changeTo(isChosen(row) ? null : valueOf(row)));
      };
      return { isChosen, choose };
    };
    /** @param {{id: string}} row */
    const idOf = (row) => row.id;
    /** @param {{name: string}} row */
    const nameOf = (row) => row.name;
    const byShape = toggling("shape", idOf, (shape) => ({ shape, path: null }));
    const byPath = toggling("path", idOf, (path) => ({ path }));
    const byFunction = toggling("reaches", nameOf, (reaches) => ({ reaches }));
    this.#grids = {
      shapes: new Grid(byId("shapes"), SHAPE_COLUMNS, byShape),
      calls: new Grid(byId("calls"), CALL_COLUMNS, toggling("call", nameOf, onlyCall)),
      paths: new Grid(byId("paths"), PATH_COLUMNS, byPath),
      functions: new Grid(byId("functions"), FUNCTION_COLUMNS, byFunction),
      marks: new Grid(byId("marks"), MARK_COLUMNS, { choose: (mark) => open(mark.next) }),
    };
    this.#setUpTabs();
    this.#setUpSearch(narrow);
  }

  /** @param {Filter} filter */
  show(filter) {
    this.#filter = filter;
    /** @param {Group} group */
    const fits = (group) =>
      (filter.call === null || group.name === filter.call) && (!filter.onlyFailed || group.errno !== null);
    /** @param {Group} path */
    const isOfShape = (path) => filter.shape === null || shapeOfPath.get(path.id) === filter.shape;
    const grids = this.#grids;
    grids.shapes.show(commonestShapes.filter(fits));
    grids.calls.show(data.calls);
    grids.paths.show(data.paths.filter(fits).filter(isOfShape));
    grids.functions.show(functionsNamed(control("search").value));
    grids.marks.show(data.marks);
    this.#showCounts();
  }

  #showCounts() {
    for (const [name, grid] of Object.entries(this.#grids)) {
      byId(`${name}-count`).textContent = grouped(grid.rows.length);
    }
  }

  #setUpTabs() {
    byId("marks-label").hidden = !data.marks.length;
    for (const name of Object.keys(this.#grids)) control(`${name}-tab`).onchange = () => this.#turnTo(name);
    this.#turnTo(data.shapes.length ? "shapes" : "calls");
  }

  /** @param {(change: Partial<Filter>) => void} narrow */
  #setUpSearch(narrow) {
    const search = control("search");
    const { functions } = this.#grids;
    search.addEventListener("input", () => {
      if (byId("functions").hidden) this.#turnTo("functions");
      functions.show(functionsNamed(search.value));
      functions.moveTo(undefined);
      this.#showCounts();
    });
    bindKeys(search, {
      Enter: () => narrow({ reaches: search.value ? (functions.current?.name ?? null) : null }),
      ArrowDown: () => {
        this.#turnTo("functions");
        byId("functions").focus();
      },
    });
  }

  /** @param {string} tab */
  #turnTo(tab) {
    control(`${tab}-tab`).checked = true;
    for (const name of Object.keys(this.#grids)) byId(name).hidden = name !== tab;
    this.show(this.#filter);
  }
}

/**
 * Those with the text in their name. One that has just that name comes first.
 * @param {string} text
 */
function functionsNamed(text) {
  const sought = text.trim().toLowerCase();
  /** @param {{name: string}} row */
  const isExact = (row) => Number([row.name, withoutModule(row.name)].includes(text.trim()));
  const rows = data.functions.filter((row) => row.name.toLowerCase().includes(sought));
  return rows.sort((a, b) => isExact(b) - isExact(a));
}
