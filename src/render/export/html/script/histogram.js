// The histogram of a call's windows, in which those that pass the filter stand out.

import { data } from "./data.js";
import { bindKeys, byId, control, element } from "./dom.js";
import { isInBin } from "./filter.js";
import { counted, duration, grouped } from "./wording.js";

/** @import { Bin, Measure, WindowRow } from "./data.js" */
/** @import { Filter } from "./filter.js" */

export class Histogram {
  #host = byId("histogram");
  /** @type {Bin[]} Those that have windows. */
  #stops = [];
  /** @type {Bin?} */
  #chosen = null;
  #narrow;

  /** @param {(change: Partial<Filter>) => void} narrow */
  constructor(narrow) {
    this.#narrow = narrow;
    if (data.emulated) control("measure").querySelector("[value=time]")?.remove();
    control("measure").onchange = () => this.#choose(null);
    bindKeys(this.#host, { ArrowRight: () => this.#step(1), ArrowLeft: () => this.#step(-1) });
  }

  /**
   * @param {Filter} filter
   * @param {WindowRow[]} rows Those that pass it.
   */
  show(filter, rows) {
    const measure = this.#measure;
    const { histograms } = data.calls.find((call) => call.name === filter.call) ?? data;
    const bins = histograms[measure];
    const tallest = Math.max(...bins.map(([, , count]) => count));
    this.#stops = bins.filter(([, , count]) => count > 0);
    this.#chosen = filter.bar?.bin ?? null;
    const bars = bins.map((bin) => {
      const passing = rows.filter((row) => isInBin(row, measure, bin)).length;
      return this.#bar(bin, passing, tallest);
    });
    this.#host.replaceChildren(...bars);
    byId("scale").replaceChildren(...this.#scale(bins, tallest).map((text) => element("span", {}, text)));
  }

  get #measure() {
    return /** @type {Measure} */ (control("measure").value);
  }

  /** @param {number} value */
  #spell(value) {
    return this.#measure === "time" ? duration(value) : grouped(value);
  }

  /** @param {Bin} bin */
  #describe([least, greatest, count]) {
    const range = this.#spell(least) + (least < greatest ? ` to ${this.#spell(greatest)}` : "");
    return `${range}: ${counted(count, "window")}`;
  }

  /**
   * @param {Bin} bin
   * @param {number} passing
   * @param {number} tallest
   */
  #bar(bin, passing, tallest) {
    const [, , all] = bin;
    const fills = Object.entries({ all, passing }).map(([className, count]) => {
      const fill = element("i", { className });
      fill.style.height = count ? `max(2px, ${(100 * count) / tallest}%)` : "0";
      return fill;
    });
    const isChosen = bin === this.#chosen;
    const onclick = () => this.#choose(isChosen ? null : bin);
    const title = this.#describe(bin);
    return element("div", { title, onclick, className: isChosen ? "chosen" : "" }, ...fills);
  }

  /**
   * @param {Bin[]} bins
   * @param {number} tallest
   */
  #scale(bins, tallest) {
    if (!bins.length) return ["no counted window has this measure"];
    const widths = bins.map(([least, greatest]) => greatest - least);
    const remarks = [this.#chosen ? this.#describe(this.#chosen) : `tallest bar ${grouped(tallest)}`];
    if (widths[widths.length - 2] > widths[0]) remarks.push("logarithmic");
    return [this.#spell(bins[0][0]), remarks.join(" · "), this.#spell(bins[bins.length - 1][1])];
  }

  /** @param {1 | -1} direction Past either end, no bar is chosen. */
  #step(direction) {
    const outside = direction > 0 ? -1 : this.#stops.length;
    const from = this.#chosen ? this.#stops.indexOf(this.#chosen) : outside;
    this.#choose(this.#stops[from + direction] ?? null);
  }

  /** @param {Bin?} bin */
  #choose(bin) {
    this.#narrow({ bar: bin && { measure: this.#measure, bin } });
  }
}
