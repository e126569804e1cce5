// Draws a stretch of the log as it stood at one version, with what left the view folded away.

import { linkTo } from "./address.js";
import { readText, sessionPath } from "./api.js";
import { fold, h, takeFold, unfold } from "./dom.js";
import { drawMessage, pairCalls } from "./messages.js";
import { partsOf } from "./parts.js";
import { showJson } from "./raw.js";
import { count, dotted, time } from "./words.js";

const within = (spans, seq) => spans.some(([first, last]) => first <= seq && seq <= last);

/** The event with the `seq` in `reveal` is taken out of its fold. */
export function drawEvents(events, timeline, reveal) {
  const entries = events.map((event) => toEntry(event, timeline));
  pairCalls(entries);
  return runsOf(entries).map((run) => {
    const { state, event } = run[0];
    if (state === "mark") return run.map(drawEntry);
    if (state === "view") return drawTurns(run);
    const key = `${state}.${event.seq}`;
    // A run that was open stays so when earlier events join it, and its key changes.
    const isWanted = ({ event }) => takeFold(`${state}.${event.seq}`) || event.seq === reveal;
    if (run.filter(isWanted).length) unfold(key);
    const tokens = run.reduce((sum, entry) => sum + entry.event.tokens, 0);
    const summary = [
      h("strong", {}, count(run.length, `${state} event`)),
      h("span.quiet", {}, dotted(seqRange(run), count(tokens, "token"))),
    ];
    return fold(`run.${state}`, key, summary, () => drawTurns(run));
  });
}

function toEntry(event, timeline) {
  const state = stateOf(event, timeline);
  const pinned = event.pinned || timeline.set_aside.includes(event.seq);
  const payload = { kind: "other", label: "Payload", value: event.payload };
  return {
    event,
    state,
    key: `event.${event.seq}`,
    role: event.role ?? "event",
    name: event.role ?? event.type,
    label: event.synthetic ? "summary" : pinned ? "pinned" : null,
    parts: event.message ? partsOf(event.message) : [payload],
    stamp: () => stamp(event),
  };
}

function stateOf({ seq, type }, timeline) {
  if (within(timeline.rewound, seq)) return "rewound";
  if (type === "COMPACTION" || type === "REWIND") return "mark";
  return within(timeline.in_view, seq) ? "view" : "covered";
}

/** Splits a list before each item that `starts` a new group. */
function split(items, starts) {
  const groups = [];
  items.forEach((item, index) => {
    if (index === 0 || starts(item, items[index - 1])) groups.push([]);
    groups.at(-1).push(item);
  });
  return groups;
}

const runsOf = (entries) => split(entries, (entry, previous) => entry.state !== previous.state);

function seqRange(run) {
  const [first, last] = [run[0].event.seq, run.at(-1).event.seq];
  return first === last ? `#${first}` : `#${first}–${last}`;
}

function drawTurns(entries) {
  const turns = split(entries, (entry) => entry.role === "user");
  return turns.map((turn) => h("div.turn", {}, turn.map(drawEntry)));
}

function drawEntry(entry) {
  const { type, payload } = entry.event;
  if (type === "REWIND") return drawMark(entry.event, "Rewind", `back to version ${payload.to}`);
  if (type !== "COMPACTION") return drawMessage(entry);
  const covered = `covered ${count(payload.covered_events, "event")}`;
  const saved = payload.tokens_saved;
  const effect = `${saved < 0 ? "added" : "saved"} ${count(Math.abs(saved), "token")}`;
  return drawMark(entry.event, "Compaction", `${covered}, ${effect}`);
}

function drawMark(event, title, text) {
  const before = linkTo({ at: event.seq - 1, seq: null });
  return h(
    `div.mark.${title.toLowerCase()}`,
    {},
    h("strong", {}, title),
    h("span", {}, text),
    h("a", { ...before, "data-key": `before.${event.seq}` }, "See before"),
    stamp(event),
  );
}

/** An event's `seq` and size, which opens its JSON. */
function stamp({ id, session_id, seq, tokens, timestamp }) {
  const path = `${sessionPath(session_id)}/events/${encodeURIComponent(id)}`;
  const attributes = {
    "data-key": `seq.${seq}`,
    title: `${time(timestamp)}. Show the JSON.`,
    onclick: () => showJson(`Event ${seq}`, readText(path)),
  };
  return h("button.stamp", attributes, dotted(tokens && count(tokens, "token"), `#${seq}`));
}
