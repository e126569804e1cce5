// The page of one session. One `refresh` brings all of it in line with the address and the log.

import { address, linkTo, linkToSession } from "./address.js";
import { read, readText, sessionPath } from "./api.js";
import { Chart } from "./chart.js";
import { forgetFolds, h, redraw } from "./dom.js";
import { asText } from "./json.js";
import { follow } from "./live.js";
import { LogPane } from "./log.js";
import { oneAtATime } from "./pace.js";
import { PromptPane } from "./prompt.js";
import { showJson } from "./raw.js";
import { showLogAndView, showPrompt } from "./stages.js";
import { dotted } from "./words.js";

const REST_MILLISECONDS = 150;
const RETRY_MILLISECONDS = 3000;
const FACTS = ["principal_name", "agent_name", "agent_model"];

/** Fills `container`, and returns the page's `refresh` and `close`. */
export function openSession(container, id, onVersion) {
  const page = h(
    "div.session",
    {},
    document.querySelector("#session-page").content.cloneNode(true),
  );
  const part = (selector) => page.querySelector(selector);
  const closing = new AbortController();
  const { signal } = closing;
  const path = sessionPath(id);
  const refresh = oneAtATime(() => update().then(() => report(null), report), REST_MILLISECONDS);
  const chart = new Chart(part(".overview"));
  const log = new LogPane(part(".log"), path, signal, refresh);
  const prompt = new PromptPane(part(".prompt"), path, signal, (found) => showPrompt(page, found));
  let session = null;
  let version = null;
  let retry = null;

  async function update() {
    const wanted = address();
    if (session === null) {
      session = await read(path, { signal });
      redraw(part(".facts"), drawFacts(session, path));
      log.forget();
      prompt.forget();
    }
    const timeline = await read(`${path}/timeline`, { query: { at: wanted.at }, signal });
    const isFirst = version === null;
    version = timeline.version;
    if (isFirst) follow(path, { version: () => version, onEvents: refresh, onConnection, signal });
    onVersion(id, version);
    part(".loaded").hidden = false;
    chart.update(timeline, address().at);
    showLogAndView(page, timeline);
    await Promise.all([log.update(timeline, wanted), prompt.update(timeline.at.version, wanted)]);
  }

  function onConnection(isOpen) {
    part(".live").textContent = isOpen ? "Live" : "Offline";
    part(".live").classList.toggle("on", isOpen);
    if (!isOpen) session = null; // it may have been deleted
    refresh();
  }

  function report(error) {
    clearTimeout(retry);
    if (signal.aborted) return;
    const node = part(".session > .problem");
    node.hidden = error === null;
    if (error === null) return;
    retry = setTimeout(refresh, RETRY_MILLISECONDS);
    // What was read stays in sight through an outage, but not once it is refused or gone.
    if (error.status < 500) part(".loaded").hidden = true;
    if (node.firstChild?.data === error.message) return; // or it would be announced again
    const badVersion = error.status === 422 && address().at !== undefined;
    redraw(node, error.message, badVersion && h("a", linkTo({ at: null }), "Go to latest"));
  }

  forgetFolds();
  part("h1").textContent = id;
  part(".title").prepend(h("a.back", linkToSession(null), "← Sessions"));
  container.replaceChildren(page);
  part("h1").focus();
  return {
    id,
    refresh,
    close() {
      closing.abort();
      page.remove();
    },
  };
}

function drawFacts({ metadata, forked_from, last_compaction }, path) {
  const origin = forked_from && { session: forked_from.session_id, at: forked_from.version };
  const failure = last_compaction?.detail;
  return [
    h("span", {}, dotted(...FACTS.map((key) => asText(metadata[key] ?? "").slice(0, 80)))),
    origin && h("a", linkTo({ ...origin, seq: null }), `Fork of ${origin.session}`),
    h("button.plain", { onclick: () => showJson("Session", readText(path)) }, "Details"),
    failure && h("span.warning", {}, `Last compaction: ${failure}`),
  ];
}
