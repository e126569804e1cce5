// A dialog with JSON exactly as the service sent it.

import { h, problem } from "./dom.js";
import { indent } from "./json.js";

/** `text` is JSON, or a promise of it. */
export async function showJson(title, text) {
  const content = h("pre", { tabindex: 0 }, "Loading…");
  const close = h("button", { onclick: () => dialog.close() }, "Close");
  const header = h("header", {}, h("h2", {}, title), close);
  const onclose = () => dialog.remove();
  const dialog = h("dialog.json", { "aria-label": title, onclose }, header, content);
  document.body.append(dialog);
  dialog.showModal();
  try {
    content.textContent = indent(await text);
  } catch (error) {
    content.replaceWith(problem(error));
  }
}
