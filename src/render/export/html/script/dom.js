// Finding and making elements. Text from a trace enters only as text nodes and properties.

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** @param {string} id Of an input or a select. */
export function control(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Node | string)} children
 */
export function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  made.append(...children);
  return made;
}

/**
 * Gives keys their actions while an element itself has the focus.
 * @param {HTMLElement} target
 * @param {Record<string, () => void>} actions
 */
export function bindKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.target !== target || hasModifier(event) || !(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

/** @param {KeyboardEvent} event */
export function hasModifier(event) {
  return event.ctrlKey || event.altKey || event.metaKey;
}
