const byId = (id) => document.getElementById(id);
const grouped = (number) => number?.toLocaleString("en") ?? "?";

// Text from the trace enters the page only as text nodes and properties, never as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function onActivate(target, action) {
  target.tabIndex = 0;
  target.onclick = action;
  target.addEventListener("keydown", (event) => event.key === "Enter" && action());
}

// A sortable table that draws a page at a time. A column is [heading, key, kind, spelling].
function table(section, columns, { pageSize, choose, isChosen, isBad }) {
  let rows = [];
  let first = 0;
  let order = null;
  const body = element("tbody");
  const pager = element("div", { className: "pager" });
  const headings = columns.map(([heading, key, kind = ""]) => {
    const cell = element("th", { className: kind }, heading);
    onActivate(cell, () => {
      order = { key, sign: order?.key === key ? -order.sign : kind === "number" ? -1 : 1 };
      for (const other of headings) other.ariaSort = null;
      cell.ariaSort = order.sign > 0 ? "ascending" : "descending";
      show(rows);
    });
    return cell;
  });
  const head = element("thead", {}, element("tr", {}, ...headings));
  section.append(element("div", { className: "scroll" }, element("table", {}, head, body)), pager);

  function line(row) {
    const cells = columns.map(([, key, kind = "", spell]) => {
      const text = spell ? spell(row[key], row) : kind === "number" ? grouped(row[key]) : (row[key] ?? "");
      return element("td", { className: kind, title: kind === "wide" ? text : "" }, text);
    });
    const made = element("tr", {}, ...cells);
    made.classList.toggle("chosen", Boolean(isChosen?.(row)));
    made.classList.toggle("bad", Boolean(isBad?.(row)));
    if (choose) onActivate(made, () => choose(row));
    return made;
  }

  function draw() {
    const end = Math.min(first + pageSize, rows.length);
    const turn = (label, to, disabled) =>
      element("button", { disabled, onclick: () => ((first = to), draw()) }, label);
    body.replaceChildren(...rows.slice(first, end).map(line));
    pager.replaceChildren(rows.length ? "" : "none");
    if (rows.length > pageSize) {
      pager.append(`${grouped(first + 1)} to ${grouped(end)} of ${grouped(rows.length)}`);
      pager.append(turn("‹", first - pageSize, first === 0), turn("›", end, end === rows.length));
    }
  }

  function show(chosen) {
    rows = [...chosen];
    first = 0;
    if (order) {
      const { key, sign } = order;
      const isUnknown = (row) => row[key] === null;
      rows.sort((a, b) => isUnknown(a) - isUnknown(b) || sign * ((a[key] > b[key]) - (a[key] < b[key])));
    }
    draw();
  }

  return { show, draw };
}
