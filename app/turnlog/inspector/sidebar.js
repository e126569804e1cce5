// The list of sessions, or of the messages that match a search.

import { address, adjust, linkToSession } from "./address.js";
import { read, sessionPath } from "./api.js";
import { action, h, problem, redraw } from "./dom.js";
import { asText } from "./json.js";
import { partsOf } from "./parts.js";
import { count, dotted, time } from "./words.js";

const PAGE = 50;
const POLL_MILLISECONDS = 3000;
const form = document.querySelector("#find");
const found = document.querySelector("#found");
let listing = null;

form.addEventListener("submit", (event) => {
  event.preventDefault();
  listing.key = null;
  const { principal, q } = form.elements;
  adjust({ principal: principal.value.trim(), q: q.value.trim() });
});
form.addEventListener("input", ({ target }) => target.value || form.requestSubmit());
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  form.elements.q.focus();
});

setInterval(poll, POLL_MILLISECONDS);

export function updateSidebar() {
  const { principal = "", q = "", session } = address();
  const key = JSON.stringify([principal, q, q && !principal && session]);
  if (listing?.key === key) return draw();
  form.elements.principal.value = principal;
  form.elements.q.value = q;
  listing = { key, items: [], ...(q ? matches(principal, session, q) : sessions(principal)) };
  load(listing);
}

/** Keeps the open session's line in step with its page. */
export function noteVersion(id, version) {
  const session = listing.items.find((item) => item.id === id && item.version < version);
  if (!session) return;
  session.version = version;
  draw();
}

function sessions(principal) {
  async function page(cursor) {
    const query = { principal_name: principal || null, order: "desc", limit: PAGE, cursor };
    const { sessions, next_cursor } = await read("sessions", { query });
    if (sessions.length || cursor || !principal) return [sessions, next_cursor];
    return [await read(sessionPath(principal)).then(Array.of, () => []), null];
  }
  const none = principal ? "No principal or session has this name." : "No sessions yet.";
  return { page, none, drawItem: drawSession, polls: !principal };
}

function matches(principal, session, keyword) {
  if (!principal && !session) {
    return { page: async () => [[], null], none: "Name a principal or open a session to search." };
  }
  const path = principal ? "search" : `${sessionPath(session)}/events`;
  async function page(cursor) {
    const query = { principal_name: principal || null, keyword, limit: PAGE, cursor };
    const { events, next_cursor } = await read(path, { query });
    return [events, next_cursor];
  }
  const none = `No message ${principal ? "of this principal" : "in this session"} matches.`;
  return { page, none, drawItem: (event) => drawMatch(event, keyword) };
}

async function load(list) {
  if (list.loading) return;
  Object.assign(list, { loading: true, error: null });
  try {
    const [items, cursor] = await list.page(list.cursor);
    Object.assign(list, { items: [...list.items, ...items], cursor });
  } catch (error) {
    list.error = error;
  }
  list.loading = false;
  draw();
}

/** Shows new sessions as they come, until the reader pages further down. */
async function poll() {
  const list = listing;
  const isIdle = () => list === listing && !list.loading && list.items.length <= PAGE;
  if (!list.polls || !isIdle() || document.hidden || document.querySelector("dialog[open]")) return;
  const [items, cursor] = await list.page().catch(() => []); // the next round tries again
  if (!items || !isIdle()) return;
  if (!list.error && JSON.stringify(items) === JSON.stringify(list.items)) return;
  Object.assign(list, { items, cursor, error: null });
  draw();
}

function draw() {
  const { items, cursor, error, loading, none, drawItem } = listing;
  redraw(
    found,
    items.length > 0 &&
      h(
        "ul",
        {},
        items.map((item) => h("li", {}, drawItem(item))),
      ),
    error ? problem(error) : !items.length && !loading && h("p.empty", {}, none),
    cursor && action("more", "Show more", () => load(listing)),
  );
}

function drawSession({ id, metadata, version, created_at }) {
  const current = id === address().session && "page";
  return h(
    "a",
    { ...linkToSession(id), "data-key": id, "aria-current": current, title: time(created_at) },
    h("strong", {}, id),
    h("span", {}, dotted(metadata.principal_name?.slice(0, 80), count(version, "event"))),
  );
}

function drawMatch({ id, session_id, seq, role, message }, keyword) {
  const current = session_id === address().session && String(seq) === address().seq && "page";
  return h(
    "a",
    { ...linkToSession(session_id, seq), "data-key": id, "aria-current": current },
    h("span", {}, dotted(session_id, `#${seq}`, role)),
    h("div.excerpt", {}, excerpt(wordsOf(partsOf(message)), keyword)),
  );
}

function wordsOf(parts) {
  const words = (part) => part.text ?? part.input ?? (part.parts ? wordsOf(part.parts) : "");
  return parts.map(words).join(" ");
}

function excerpt(text, keyword) {
  const start = text.search(new RegExp(keyword.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu"));
  if (start < 0) return text.slice(0, 100); // the service folds case more widely
  const end = start + keyword.length;
  const before = (start > 30 ? "…" : "") + text.slice(Math.max(start - 30, 0), start);
  return [before, h("mark", {}, text.slice(start, end)), text.slice(end, end + 80)];
}
