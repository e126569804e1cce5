// The three figures at the top: how the log narrows to the view, and the view to the prompt.

import { h, redraw } from "./dom.js";
import { count, dotted, number } from "./words.js";

function show(page, stage, figure, note) {
  const node = page.querySelector(`[data-stage="${stage}"] dd`);
  redraw(node, h("strong", {}, figure), h("span", {}, note));
}

export function showLogAndView(page, { at, rewound }) {
  const undone = rewound.reduce((sum, [first, last]) => sum + last - first + 1, 0);
  const events = dotted(count(at.version, "event"), undone && `${number(undone)} rewound`);
  show(page, "log", count(at.tokens + at.tokens_saved, "token"), events);
  const saved = at.tokens_saved;
  const effect = `${number(Math.abs(saved))} ${saved < 0 ? "added" : "saved"} by compaction`;
  show(page, "view", count(at.tokens, "token"), saved ? effect : "Nothing saved by compaction");
}

export function showPrompt(page, prompt) {
  if (prompt instanceof Error) {
    const tooLarge = prompt.body?.code === "prompt_too_large";
    const note = tooLarge ? `Needs ${count(prompt.body.tokens, "token")}` : "See below";
    return show(page, "prompt", tooLarge ? "Does not fit" : "Not built", note);
  }
  const { tokens, token_budget, omitted_events, repairs } = prompt;
  const note = dotted(
    `Budget ${number(token_budget)}`,
    omitted_events && `${count(omitted_events, "message")} left out`,
    repairs.length && count(repairs.length, "repair"),
  );
  show(page, "prompt", count(tokens, "token"), note);
}
