// Reads the stored subtrees as one tree, for one window or for many.

import { data } from "./data.js";

/** @import { Frame } from "./data.js" */

const { frames, subtrees } = data.trees;

/** A function under one chain of callers: the sum of some subtrees of one frame. */
export class Context {
  calls = 0;
  self = 0;
  inclusive = 0;
  /** @type {Map<number, number>} How often each subtree occurs. */
  #parts = new Map();
  /** @type {Context[]?} */
  #children = null;

  /**
   * @param {Frame} frame
   * @param {Context?} parent
   * @param {"time" | "size"} order Of the children: by their first call, or the greatest first.
   */
  constructor(frame, parent, order) {
    this.frame = frame;
    this.parent = parent;
    this.order = order;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /**
   * @param {number} subtree
   * @param {number} times
   */
  add(subtree, times) {
    const [, calls, self, inclusive] = subtrees[subtree];
    this.calls += calls * times;
    this.self += self * times;
    this.inclusive += inclusive * times;
    this.#parts.set(subtree, (this.#parts.get(subtree) ?? 0) + times);
  }

  /** They are summed when they are first asked for. */
  get children() {
    this.#children ??= this.#sumChildren();
    return this.#children;
  }

  /**
   * The outermost contexts of some frames, at or below this one.
   * @param {Search} search
   * @returns {Generator<Context>}
   */
  *find(search) {
    if (search.isWanted(this.frame)) {
      yield this;
    } else if ([...this.#parts.keys()].some((subtree) => search.isIn(subtree))) {
      for (const child of this.children) yield* child.find(search);
    }
  }

  #sumChildren() {
    /** @type {Map<number, Context>} */
    const byFrame = new Map();
    for (const [subtree, times] of this.#parts) {
      const [, , , , children] = subtrees[subtree];
      for (const child of children) {
        const [frame] = subtrees[child];
        const context = byFrame.get(frame) ?? new Context(frames[frame], this, this.order);
        context.add(child, times);
        byFrame.set(frame, context);
      }
    }
    const children = [...byFrame.values()];
    return this.order === "size" ? children.sort((a, b) => b.inclusive - a.inclusive) : children;
  }
}

/**
 * @param {number[]} roots
 * @param {"time" | "size"} order
 */
export function sumTrees(roots, order) {
  const top = new Context({ kind: "root", name: "all", colour: null }, null, order);
  for (const root of roots) top.add(root, 1);
  return top;
}

/** Knows which subtrees hold some frames. */
export class Search {
  #holds = new Uint8Array(subtrees.length);

  /** @param {(frame: Frame) => boolean} isWanted */
  constructor(isWanted) {
    this.isWanted = isWanted;
    const wanted = frames.map(isWanted);
    // Children come before their parents.
    subtrees.forEach(([frame, , , , children], subtree) => {
      this.#holds[subtree] = Number(wanted[frame] || children.some((child) => this.isIn(child)));
    });
  }

  /** @param {number} subtree */
  isIn(subtree) {
    return this.#holds[subtree] === 1;
  }
}
