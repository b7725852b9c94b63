// A function's figures, callers and callees, over all counted windows.

import { numberColumn, textColumn } from "./columns.js";
import { data } from "./data.js";
import { byId } from "./dom.js";
import { Grid } from "./grid.js";
import { counted, grouped } from "./wording.js";

/** @import { EdgeRow } from "./data.js" */
/** @import { Column } from "./grid.js" */
/** @import { Filter } from "./filter.js" */

export class FunctionCard {
  #callers;
  #callees;

  /** @param {(change: Partial<Filter>) => void} narrow */
  constructor(narrow) {
    /** @param {"caller" | "callee"} end */
    const gridOf = (end) => {
      /** @type {Column<EdgeRow>[]} */
      const columns = [textColumn(end, (edge) => edge[end]), numberColumn("calls", (edge) => edge.calls)];
      return new Grid(byId(`${end}s`), columns, { choose: (edge) => narrow({ reaches: edge[end] }) });
    };
    this.#callers = gridOf("caller");
    this.#callees = gridOf("callee");
  }

  /** @param {string?} name */
  show(name) {
    const row = data.functions.find((one) => one.name === name);
    byId("function").hidden = !row;
    if (!row) return;
    byId("function-name").textContent = row.name;
    byId("function-facts").textContent =
      `${counted(row.calls, "call")} · ${grouped(row.self)} self · ${grouped(row.inclusive)} inclusive, ` +
      `over all ${counted(data.counted, "counted window")}`;
    this.#callers.show(data.edges.filter((edge) => edge.callee === name));
    this.#callees.show(data.edges.filter((edge) => edge.caller === name));
  }
}
