// The side of the page that shows one window, or the sum of those that pass the filter.

import { FunctionCard } from "./callers.js";
import { data } from "./data.js";
import { byId, control } from "./dom.js";
import { isNarrowed } from "./filter.js";
import { Flame } from "./flame.js";
import { Search, sumTrees } from "./forest.js";
import { headMissing, headSum, headWindow } from "./heading.js";
import { LedgerCard } from "./ledger.js";
import { Tree } from "./tree.js";
import { showAnswers } from "./why.js";
import { withoutModule } from "./wording.js";

/** @import { Frame, WindowRow } from "./data.js" */
/** @import { Filter } from "./filter.js" */
/** @import { Context } from "./forest.js" */

const GAPS = new Search((frame) => frame.kind === "gap");

export class Detail {
  /** @type {Map<Context, string>} */
  #badges = new Map();
  /** @type {string?} */
  #reached = null;
  #tree = new Tree();
  #flame = new Flame((context) => this.#tree.show(context, this.#badges));
  #ledger = new LedgerCard();
  #function;

  /** @param {(change: Partial<Filter>) => void} narrow */
  constructor(narrow) {
    this.#function = new FunctionCard(narrow);
    control("search").addEventListener("input", () => this.#highlight());
  }

  /**
   * @param {WindowRow} row
   * @param {Filter} filter
   */
  showWindow(row, filter) {
    const details = row.details ? [row.details] : [];
    const root = sumTrees(
      details.map(({ tree }) => tree),
      "time",
    );
    headWindow(row, root.inclusive);
    showAnswers([row]);
    this.#ledger.show(details.map(({ ledger }) => ledger));
    this.#showTree(root, badgesOf(row, root), filter.reaches);
  }

  /**
   * @param {WindowRow[]} rows Those that pass the filter.
   * @param {Filter} filter
   */
  showSum(rows, filter) {
    const summed = rows.filter((row) => row.isCounted);
    const details = summed.flatMap((row) => row.details ?? []);
    const isAll = !isNarrowed(filter);
    const root = sumTrees(isAll ? [data.trees.profile] : details.map(({ tree }) => tree), "size");
    headSum({
      title: isAll ? "All windows" : "The windows that pass the filter",
      instructions: root.inclusive,
      windows: isAll ? data.counted : details.length,
      incomplete: rows.length - summed.length,
      bare: (filter.reaches === null ? rows : data.windows).filter((row) => !row.details).length,
    });
    showAnswers(rows.every((row) => row.hasFailed) ? rows : []);
    this.#ledger.show(details.map(({ ledger }) => ledger));
    this.#showTree(root, new Map(), filter.reaches);
  }

  /** @param {string} id */
  showMissing(id) {
    headMissing(id);
    showAnswers([]);
    this.#ledger.show([]);
    this.#showTree(sumTrees([], "time"), new Map(), null);
  }

  /**
   * @param {Context} root
   * @param {Map<Context, string>} badges
   * @param {string?} reached The function to open the tree at.
   */
  #showTree(root, badges, reached) {
    this.#reached = reached;
    this.#badges = badges;
    if (reached !== null) {
      const [first] = root.find(new Search((frame) => frame.name === reached));
      if (first) this.#badges = new Map([[first, ""], ...badges]);
    }
    this.#function.show(reached);
    byId("flame-card").hidden = root.inclusive === 0;
    byId("tree-card").hidden = root.children.length === 0;
    this.#flame.show(root);
    this.#tree.show(root, this.#badges);
    this.#highlight();
  }

  #highlight() {
    const sought = control("search").value.trim().toLowerCase();
    /** @param {Frame} frame */
    const isFound = ({ name }) =>
      name === this.#reached || (sought !== "" && name.toLowerCase().includes(sought));
    byId("found-swatch").hidden = this.#reached === null && !sought;
    this.#flame.highlight(isFound);
    this.#tree.highlight(isFound);
  }
}

/**
 * The contexts that made a window's errors, and its gaps.
 * @param {WindowRow} row
 * @param {Context} root
 */
function badgesOf(row, root) {
  /** @type {Map<Context, string>} */
  const badges = new Map();
  for (const answer of row.details?.answers ?? []) {
    const { chain } = data.answers[answer];
    const maker = chain.length ? follow(root, chain) : undefined;
    if (maker) badges.set(maker, "made the error");
  }
  for (const gap of root.find(GAPS)) badges.set(gap, "");
  return badges;
}

/**
 * The context at the end of a chain of calls, which may start below the root's children.
 * @param {Context} context
 * @param {string[]} chain The functions' names, without their modules.
 * @returns {Context | undefined}
 */
function follow(context, chain) {
  if (!chain.length) return context;
  const next = context.children.find(({ frame }) => withoutModule(frame.name) === chain[0]);
  if (next) return follow(next, chain.slice(1));
  const others = context.children.filter(({ frame }) => frame.kind !== "own");
  return others.map((child) => follow(child, chain)).find(Boolean);
}
