// Builds the page from nodes. Strings only ever become text nodes.

const opened = new Set();

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  for (const child of [children].flat(Infinity)) if (child) node.append(child);
  return node;
}

/** `h("p.note.quiet", {title: "…"}, "text", node)`. Children that are falsy are skipped. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  return fill(node, attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** A fold whose content is made when it first opens. Its `key` keeps it open across redraws. */
export function fold(kind, key, summary, content) {
  const node = h(`details.${kind}`, {}, h("summary", { "data-key": key }, summary));
  let filled = false;
  const update = () => {
    if (!node.open) return opened.delete(key);
    opened.add(key);
    if (!filled) fill(node, {}, content());
    filled = true;
  };
  node.open = opened.has(key);
  node.addEventListener("toggle", () => node.isConnected && update());
  update();
  return node;
}

export const unfold = (key) => opened.add(key);
export const takeFold = (key) => opened.delete(key);
export const forgetFolds = () => opened.clear();

/** Replaces the children, and keeps the keyboard's place by `data-key`. */
export function redraw(node, ...children) {
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  node.replaceChildren(fill(new DocumentFragment(), {}, children));
  if (key) node.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

export const action = (key, label, onclick) =>
  h("button.more", { "data-key": key, onclick }, label);

export const problem = (error) => h("p.problem", { role: "alert" }, error.message);
