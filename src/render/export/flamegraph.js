"use strict";
const frames = [...document.querySelectorAll("#frames > g")].map((group) => ({
  group,
  box: group.querySelector("svg"),
  label: group.querySelector("text"),
  start: Number(group.dataset.start),
  size: Number(group.dataset.size),
}));

function zoom(focus) {
  for (const { group, box, label, start, size } of frames) {
    const left = Math.max(start, focus.start);
    const width = (100 * (Math.min(start + size, focus.start + focus.size) - left)) / focus.size;
    group.setAttribute("display", width > 0 ? "inline" : "none");
    if (width > 0) {
      box.setAttribute("x", `${(100 * (left - focus.start)) / focus.size}%`);
      box.setAttribute("width", `${width}%`);
      label.setAttribute("display", width < 2 ? "none" : "inline");
    }
  }
}

function search(text) {
  let found = 0;
  let end = 0;
  for (const { group, label, start, size } of frames.slice(1)) {
    const matches = text !== "" && label.textContent.includes(text);
    group.classList.toggle("found", matches);
    // A match under another is already counted.
    if (matches && start >= end) [found, end] = [found + size, start + size];
  }
  const result = `${text}: ${found.toLocaleString("en")} instructions in the frames drawn`;
  document.getElementById("search").textContent = text ? result : "Click a frame to zoom, or here to search";
}

for (const frame of frames) frame.group.addEventListener("click", () => zoom(frame));
document.getElementById("search").addEventListener("click", () => search(prompt("Part of a name") ?? ""));
search("");
