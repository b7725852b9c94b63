const ROW_HEIGHT = 18;
// Narrower frames, as a share of the graph, appear on zooming in.
const NARROWEST = 0.002;
// The call tree starts with about this many rows, the greatest opened first.
const OPEN_ROWS = 40;

// Links a list of nodes, each followed by all below it, under one root.
function grow(nodes, frames, total) {
  const root = { name: "all", colour: "#d5d9de", start: 0, inclusive: 0, depth: 0, children: [] };
  const stack = [root];
  for (const [depth, frame, calls, self, inclusive, hidden] of nodes) {
    const [name, kind, colour] = frames[frame];
    const parent = stack[depth];
    const last = parent.children.at(-1);
    const start = last ? last.start + last.inclusive : parent.start;
    const node = { name, kind, colour, calls, self, inclusive, hidden, start, parent, depth: depth + 1, children: [] };
    parent.children.push(node);
    stack[depth + 1] = node;
    if (depth === 0) root.inclusive += inclusive;
  }
  root.hidden = (total ?? root.inclusive) - root.inclusive;
  root.inclusive += root.hidden;
  return root;
}

function drawFlame(root, focus, sought, zoom) {
  const boxes = document.createDocumentFragment();
  let rows = 0;
  const draw = (node) => {
    const left = Math.max(node.start, focus.start);
    const right = Math.min(node.start + node.inclusive, focus.start + focus.inclusive);
    const width = (right - left) / focus.inclusive;
    if (!(width >= NARROWEST)) return;
    const share = ((100 * node.inclusive) / root.inclusive).toFixed(1);
    const more = node.kind ? `\n${node.kind}, ${grouped(node.self)} in itself, calls: ${grouped(node.calls)}` : "";
    const title = `${node.name} (${grouped(node.inclusive)} instructions, ${share}%)${more}`;
    const className = sought && node.name.includes(sought) ? "found" : "";
    const box = element("div", { title, className, onclick: () => zoom(node) }, width > 0.04 ? node.name : "");
    Object.assign(box.style, {
      left: `${(100 * (left - focus.start)) / focus.inclusive}%`,
      width: `${100 * width}%`,
      top: `${node.depth * ROW_HEIGHT}px`,
      background: node.colour,
      opacity: node.depth < focus.depth ? 0.6 : 1,
    });
    boxes.append(box);
    rows = Math.max(rows, node.depth + 1);
    node.children.forEach(draw);
  };
  draw(root);
  byId("flame").replaceChildren(boxes);
  byId("flame").style.height = `${rows * ROW_HEIGHT}px`;
}

function drawTree(focus, greatestFirst) {
  const opened = new Set();
  const waiting = focus.parent ? [focus] : [...focus.children];
  for (let rows = waiting.length; waiting.length && rows < OPEN_ROWS; ) {
    const node = waiting.sort((a, b) => a.inclusive - b.inclusive).pop();
    opened.add(node);
    rows += node.children.length;
    for (const child of node.children) waiting.push(child);
  }
  const row = (tag, depth, ...cells) => {
    const made = element(tag, { className: "row" }, ...cells.map((cell) => element("span", {}, cell)));
    made.style.setProperty("--depth", depth);
    return made;
  };
  const fill = (parent, node, depth) => {
    const children = greatestFirst ? [...node.children].sort((a, b) => b.inclusive - a.inclusive) : node.children;
    for (const child of children) parent.append(branch(child, depth));
    if (node.hidden) parent.append(row("div", depth, grouped(node.hidden), "", "", "(smaller calls, not kept)"));
  };
  const branch = (node, depth) => {
    const name = node.kind === "own" ? node.name : `${node.name} (${node.kind})`;
    const cells = [...[node.inclusive, node.self, node.calls].map(grouped), name];
    if (node.inclusive === node.self) return row("div", depth, ...cells);
    const details = element("details", { open: opened.has(node) }, row("summary", depth, ...cells));
    details.ontoggle = () => details.open && details.children.length === 1 && fill(details, node, depth + 1);
    details.ontoggle();
    return details;
  };
  byId("tree").replaceChildren();
  if (focus.parent) byId("tree").append(branch(focus, 0));
  else fill(byId("tree"), focus, 0);
}
