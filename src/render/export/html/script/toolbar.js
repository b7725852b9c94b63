// The controls of the filter.

import { data } from "./data.js";
import { byId, control } from "./dom.js";
import { isNarrowed, NO_FILTER } from "./filter.js";
import { grouped, shortId } from "./wording.js";

/** @import { Filter } from "./filter.js" */

/**
 * Each stands for a part of the filter that was chosen elsewhere, and takes it away again.
 * @type {{key: keyof Filter, label: (filter: Filter) => string | null}[]}
 */
const CHIPS = [
  { key: "shape", label: ({ shape }) => shape && `shape ${shortId(shape)}` },
  { key: "path", label: ({ path }) => path && `path ${shortId(path)}` },
  { key: "reaches", label: ({ reaches }) => reaches && `reaches ${reaches}` },
  { key: "bar", label: ({ bar }) => bar && "one bar" },
];

/**
 * What choosing a call changes, since shapes, paths and bars belong to a call.
 * @param {string?} call
 */
export function onlyCall(call) {
  return { call, shape: null, path: null, bar: null };
}

export class Toolbar {
  /** @param {(change: Partial<Filter>) => void} narrow */
  constructor(narrow) {
    const call = control("call");
    const byName = [...data.calls].sort((a, b) => a.name.localeCompare(b.name));
    call.append(new Option(`all calls (${grouped(data.selected)})`, ""));
    for (const { name, count } of byName) call.append(new Option(`${name} (${grouped(count)})`, name));
    call.onchange = () => narrow(onlyCall(call.value || null));
    control("filter").oninput = () => narrow({ text: control("filter").value });
    control("failed").onchange = () => narrow({ onlyFailed: control("failed").checked });
    control("incomplete").onchange = () => narrow({ onlyIncomplete: control("incomplete").checked });
    for (const kind of /** @type {const} */ (["failed", "incomplete"])) {
      const count = data.calls.reduce((sum, row) => sum + row[kind], 0);
      byId(`${kind}-count`).textContent = grouped(count);
      control(kind).disabled = count === 0;
    }
    /** @param {Partial<Filter>} change It hides the button, which would take the focus with it. */
    const widen = (change) => {
      byId("windows").focus({ preventScroll: true });
      narrow(change);
    };
    for (const { key } of CHIPS) byId(`chip-${key}`).onclick = () => widen({ [key]: null });
    byId("clear").onclick = () => widen(NO_FILTER);
  }

  /** @param {Filter} filter */
  show(filter) {
    control("call").value = filter.call ?? "";
    control("filter").value = filter.text;
    control("failed").checked = filter.onlyFailed;
    control("incomplete").checked = filter.onlyIncomplete;
    for (const { key, label } of CHIPS) {
      const chip = byId(`chip-${key}`);
      chip.textContent = label(filter);
      chip.hidden = !chip.textContent;
    }
    byId("clear").hidden = !isNarrowed(filter);
  }
}
