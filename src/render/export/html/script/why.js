// The answers of `ptslice why`, each distinct one once.

import { data } from "./data.js";
import { byId, element } from "./dom.js";
import { counted } from "./wording.js";

/** @import { WindowRow } from "./data.js" */

const INFERRED = "inferred from the call's own instructions, without data values";

/** @param {WindowRow[]} rows */
export function showAnswers(rows) {
  /** @type {Map<number, WindowRow[]>} */
  const byAnswer = new Map();
  for (const row of rows) {
    for (const answer of row.details?.answers ?? []) {
      const alike = byAnswer.get(answer) ?? [];
      alike.push(row);
      byAnswer.set(answer, alike);
    }
  }
  const commonest = [...byAnswer].sort(([, a], [, b]) => b.length - a.length);
  const entries = commonest.map(([answer, alike]) => {
    const { text, isInferred } = data.answers[answer];
    const [headline, ...rest] = text.split("\n");
    const summary = element("summary", {}, element("b", {}, headline));
    if (rows.length > 1) summary.append(" ", exampleOf(alike));
    const open = rows.length === 1 || commonest.length === 1;
    const remark = element("p", { className: "dim" }, isInferred ? INFERRED : "");
    return element("details", { open }, summary, element("pre", {}, ...rest.map(hanging)), remark);
  });
  byId("why").hidden = !entries.length;
  byId("answers").replaceChildren();
  for (const entry of entries) byId("answers").append(entry);
}

/** @param {string} line What is wrapped of it stays indented. */
function hanging(line) {
  const block = element("span", {}, line.trimStart());
  block.style.marginLeft = `${line.length - line.trimStart().length}ch`;
  return block;
}

/** @param {WindowRow[]} alike */
function exampleOf(alike) {
  const link = element("a", { href: `#w${alike[0].id}` }, `#${alike[0].id}`);
  // The link goes away with this list, and the focus must not.
  link.onclick = () => byId("scope").focus();
  const names = [...new Set(alike.map((row) => row.name))].join(" or ");
  return element("span", { className: "dim" }, `${counted(alike.length, `${names} call`)}, first `, link);
}
