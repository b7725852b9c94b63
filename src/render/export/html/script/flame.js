// The flame graph, with callers on top.

import { data } from "./data.js";
import { bindKeys, byId, element } from "./dom.js";
import { sumTrees } from "./forest.js";
import { counted, grouped, percent } from "./wording.js";

/** @import { Frame } from "./data.js" */
/** @import { Context } from "./forest.js" */

/** In pixels, as in the style sheet. */
const FRAME_HEIGHT = 19;
/** As a share of the graph. Narrower frames appear on zooming in. */
const NARROWEST = 0.002;
/** In pixels. A narrower frame has no room for its name. */
const NAMED_FROM = 34;

export class Flame {
  #host = byId("flame");
  #root = sumTrees([], "time");
  /** The context that fills the width. */
  #zoomed = this.#root;
  #cursor = this.#root;
  /** @type {(frame: Frame) => boolean} */
  #isFound = () => false;
  /** @type {Map<Context, HTMLElement>} */
  #boxes = new Map();
  /** The width of the graph. */
  #pixels = 0;
  #onZoom;

  /** @param {(context: Context) => void} onZoom */
  constructor(onZoom) {
    this.#onZoom = onZoom;
    bindKeys(this.#host, {
      ArrowUp: () => this.#moveTo(this.#cursor.parent),
      ArrowDown: () => this.#moveTo(greatestChild(this.#cursor)),
      ArrowLeft: () => this.#moveTo(sibling(this.#cursor, -1)),
      ArrowRight: () => this.#moveTo(sibling(this.#cursor, 1)),
      Enter: () => this.#zoom(this.#cursor),
      Home: () => this.#zoom(this.#root),
    });
    this.#host.onmouseleave = () => this.#tell(this.#cursor);
    addEventListener("resize", () => this.#draw());
    drawLegend();
  }

  /** @param {Context} root */
  show(root) {
    this.#root = this.#zoomed = this.#cursor = root;
    this.#host.scrollTop = 0;
    this.#draw();
  }

  /** @param {(frame: Frame) => boolean} isFound */
  highlight(isFound) {
    this.#isFound = isFound;
    this.#markBoxes();
  }

  /** @param {Context} context */
  #zoom(context) {
    this.#zoomed = this.#cursor = context;
    this.#draw();
    this.#onZoom(context);
  }

  /** @param {Context | null | undefined} context */
  #moveTo(context) {
    if (!context) return;
    this.#cursor = context;
    // It has no box if it lies beside what is zoomed to, or is too narrow.
    if (this.#boxes.has(context)) this.#markBoxes();
    else this.#zoom(context);
    this.#boxes.get(context)?.scrollIntoView({ block: "nearest" });
  }

  #markBoxes() {
    for (const [context, box] of this.#boxes) {
      box.classList.toggle("found", this.#isFound(context.frame));
      box.classList.toggle("cursor", context === this.#cursor);
    }
    this.#tell(this.#cursor);
  }

  #draw() {
    const canvas = element("div", {});
    this.#boxes.clear();
    this.#pixels = this.#host.clientWidth;
    for (let caller = this.#zoomed.parent; caller; caller = caller.parent) {
      const box = this.#box(caller, 0, 1);
      box.classList.add("above");
      canvas.append(box);
    }
    const rows = this.#drawFrom(this.#zoomed, 0, canvas);
    canvas.style.height = `${rows * FRAME_HEIGHT}px`;
    this.#markBoxes();
    this.#host.replaceChildren(canvas);
  }

  /**
   * @param {Context} context
   * @param {number} left
   * @param {HTMLElement} canvas
   * @returns {number} How many rows the graph needs for it.
   */
  #drawFrom(context, left, canvas) {
    /** @param {Context} one */
    const widthOf = (one) => one.inclusive / (this.#zoomed.inclusive || 1);
    if (widthOf(context) < NARROWEST) return 0;
    canvas.append(this.#box(context, left, widthOf(context)));
    let rows = context.depth + 1;
    for (const child of context.children) {
      rows = Math.max(rows, this.#drawFrom(child, left, canvas));
      left += widthOf(child);
    }
    return rows;
  }

  /**
   * @param {Context} context
   * @param {number} left
   * @param {number} width
   */
  #box(context, left, width) {
    const { frame } = context;
    const box = element("div", { className: "frame" }, width * this.#pixels > NAMED_FROM ? frame.name : "");
    this.#boxes.set(context, box);
    box.style.left = `${100 * left}%`;
    box.style.width = `${100 * width}%`;
    box.style.top = `${context.depth * FRAME_HEIGHT}px`;
    box.style.setProperty("--colour", frame.colour);
    box.onclick = () => this.#zoom(context);
    box.onmouseenter = () => this.#tell(context);
    return box;
  }

  /** @param {Context} context */
  #tell({ frame, inclusive, self, calls }) {
    const facts = [frame.name, counted(inclusive, "instruction"), percent(inclusive, this.#root.inclusive)];
    if (frame.colour) facts.push(frame.kind, `${grouped(self)} in itself`, counted(calls, "call"));
    byId("frame").textContent = facts.filter(Boolean).join(" · ");
  }
}

/** @param {Context} context */
function greatestChild(context) {
  const drawn = context.children.filter((child) => child.inclusive > 0);
  return drawn.sort((a, b) => b.inclusive - a.inclusive).at(0);
}

/**
 * @param {Context} context
 * @param {number} offset
 */
function sibling(context, offset) {
  const drawn = context.parent?.children.filter((child) => child.inclusive > 0) ?? [];
  return drawn[drawn.indexOf(context) + offset];
}

function drawLegend() {
  const kinds = new Set(data.trees.frames.map((frame) => frame.kind));
  const swatches = data.trees.legend.filter(({ kind }) => kinds.has(kind));
  for (const { kind, colour } of swatches) {
    const swatch = element("li", {}, kind);
    swatch.style.setProperty("--colour", colour);
    byId("found-swatch").before(swatch);
  }
}
