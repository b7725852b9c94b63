const data = JSON.parse(byId("data").textContent);
const records = (rows, keys) => rows.map((row) => Object.fromEntries(keys.split(" ").map((key, at) => [key, row[at]])));
const windows = records(data.windows, "id name args result tid comm own time start path problems isCounted tree");
const paths = records(data.paths, "path name count own example errno parting");
const windowsById = new Map(windows.map((row) => [row.id, row]));
const state = { shown: null, path: null, bin: null, root: null, focus: null };

function duration(ns) {
  if (ns === null) return "?";
  const [unit, size] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]].find(([, size]) => ns >= size) ?? ["ns", 1];
  return `${(ns / size).toFixed(size > 1 ? 1 : 0)} ${unit}`;
}

const shortPath = (id) => id?.slice(2, 10) ?? "";
const thread = (tid, row) => [row.comm, tid].filter((part) => part !== null).join("/");
const chosenCall = () => data.calls[byId("call").selectedIndex];
const isOfCall = (row) => chosenCall().name === null || row.name === chosenCall().name;
// The table has room for the strings alone; they tell calls apart best.
const brief = (name, row) => [name, ...(row.args.match(/"(?:[^"\\]|\\.)*"/g) ?? [])].join(" ");

const windowTable = table(
  byId("windows"),
  [
    ["id", "id", "number", String],
    ["call", "name", "wide", brief],
    ["result", "result"],
    ["thread", "tid", "", thread],
    ["own", "own", "number"],
    ["time", "time", "number", duration],
    ["path", "path", "", (id, row) => (row.problems ? "incomplete" : shortPath(id))],
  ],
  { pageSize: 15, choose: (row) => go(row.id), isChosen: (row) => row.id === state.shown, isBad: (row) => row.problems },
);

const pathTable = table(
  byId("paths"),
  [
    ["path", "path", "", shortPath],
    ["call", "name"],
    ["calls", "count", "number"],
    ["own", "own", "number"],
    ["error", "errno"],
    ["leaves the commonest at", "parting", "wide", (at) => at ?? "(not compared)"],
  ],
  { pageSize: 6, choose: choosePath, isChosen: (row) => row.path === state.path },
);

function choosePath(row) {
  state.path = state.path === row.path ? null : row.path;
  narrow();
  go(state.path && row.example);
}

function drawHistogram() {
  const measure = byId("measure").value;
  const [bins, spell] = [chosenCall()[measure], measure === "time" ? duration : grouped];
  const most = Math.max(...bins.map((bin) => bin[2]));
  const bar = (bin) => {
    const [from, to, count] = bin;
    const title = `${from === to ? spell(from) : `${spell(from)} to ${spell(to)}`}: ${grouped(count)} of the windows`;
    const fill = element("i");
    fill.style.height = count ? `max(3px, ${(100 * count) / most}%)` : 0;
    const onclick = () => ((state.bin = state.bin === bin ? null : bin), narrow());
    return element("button", { title, onclick, className: state.bin === bin ? "chosen" : "" }, fill);
  };
  byId("histogram").replaceChildren(...bins.map(bar));
  const width = (bin) => bin[1] - bin[0];
  const grows = bins.length > 2 && width(bins.at(-2)) > width(bins[0]);
  const remarks = [`tallest bar: ${grouped(most)}`, grows && "logarithmic", measure === "time" && data.emulated && "emulated"];
  const scale = bins.length ? [spell(bins[0][0]), remarks.filter(Boolean).join(", "), spell(bins.at(-1)[1])] : ["not known"];
  byId("scale").replaceChildren(...scale.map((text) => element("span", {}, text)));
}

// Lists the windows that the call, the bin, the path and the filter leave.
function narrow() {
  const [measure, text] = [byId("measure").value, byId("filter").value.toLowerCase()];
  const isInBin = (row) => row.isCounted && row[measure] !== null && row[measure] >= state.bin[0] && row[measure] <= state.bin[1];
  const words = (row) => `${row.name}(${row.args}) ${row.result} ${thread(row.tid, row)} ${row.path ?? "incomplete"}`;
  const isLeft = (row) =>
    isOfCall(row) &&
    (!state.path || row.path === state.path) &&
    (!state.bin || isInBin(row)) &&
    (!text || words(row).toLowerCase().includes(text));
  windowTable.show(windows.filter(isLeft));
  const limits = [state.path && `path ${shortPath(state.path)}`, state.bin && "one bar"].filter(Boolean);
  Object.assign(byId("clear"), { hidden: !limits.length, textContent: `Only ${limits.join(" and ")} ✕` });
  pathTable.draw();
  drawHistogram();
}

function widen() {
  state.path = state.bin = null;
  pathTable.show(paths.filter(isOfCall));
  narrow();
}

function zoom(node) {
  state.focus = node;
  drawFlame(state.root, node, byId("search").value, zoom);
  drawTree(node, state.shown === null);
}

// The address names the window, so that it can be linked to.
function go(id) {
  location.hash = id ? `w${id}` : "everything";
  showScope();
}

function describe(row) {
  const facts = [thread(row.tid, row), row.start && `at ${row.start} (${data.clock})`, row.problems];
  return `window ${row.id}: ${row.name}(${row.args}) = ${row.result}\n${facts.filter(Boolean).join(", ")}`;
}

function showScope() {
  const id = Number(/^#w(\d+)$/.exec(location.hash)?.[1]) || null;
  if (state.root && id === state.shown) return;
  const row = windowsById.get(id);
  let [tree, text] = [row?.tree ?? null, row ? describe(row) : `window ${id} is not listed`];
  if (id === null) {
    [tree, text] = [0, `all counted windows (${grouped(data.counted)}): ${grouped(data.instructions)} instructions`];
  } else if (tree === null) {
    const twin = row?.path && windows.find((other) => other.path === row.path && other.tree !== null);
    tree = twin ? twin.tree : null;
    text += `\nIts tree is not in this file; \`ptslice show -w ${id}\` has it.`;
    text += twin ? ` Below is window ${twin.id}, which took the same path.` : "";
  }
  state.shown = id;
  state.root = grow(data.trees[tree] ?? [], data.frames, id === null ? data.instructions : null);
  byId("scope").textContent = text;
  byId("all").hidden = id === null;
  windowTable.draw();
  zoom(state.root);
}

table(
  byId("functions"),
  [["self", "self", "number"], ["inclusive", "inclusive", "number"], ["calls", "calls", "number"], ["function", "name", "wide"]],
  { pageSize: 15 },
).show(records(data.functions, "name self inclusive calls"));

byId("marks").hidden = !data.marks.length;
table(
  byId("marks"),
  [[`time (${data.clock})`, "time"], ["mark", "label", "wide"], ["next window", "next", "number", (id) => id ?? ""]],
  { pageSize: 10, choose: (row) => go(row.next) },
).show(records(data.marks, "time label next"));

for (const { name, count } of data.calls) byId("call").append(new Option(`${name ?? "all calls"} (${grouped(count)})`));
byId("call").onchange = byId("measure").onchange = byId("clear").onclick = widen;
byId("filter").oninput = narrow;
byId("search").oninput = () => drawFlame(state.root, state.focus, byId("search").value, zoom);
byId("all").onclick = () => go(null);
window.onhashchange = showScope;
widen();
showScope();
