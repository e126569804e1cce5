// Says in words what the service changed to make a prompt valid and fit.

import { linkTo } from "./address.js";
import { h } from "./dom.js";
import { count, number } from "./words.js";

const LINKS_SHOWN = 10;
const EXPLANATIONS = new Map([
  ["cleared_output", "Old tool output cleared to make room"],
  ["dropped_reasoning", "Reasoning left out"],
  ["empty_message", "Empty message left out"],
  ["empty_text", "Empty text left out"],
  ["half_surrogate", "Half a surrogate pair replaced"],
  ["invalid_arguments", "Call arguments made valid"],
  ["missing_name", "Nameless call given a name"],
  ["missing_user_message", "User message added, since one has to come first"],
  ["moved_media", "Media moved out of a tool result"],
  ["moved_result", "Result moved next to its call"],
  ["moved_system", "System message moved to the front"],
  ["orphan_result", "Result without a call left out"],
  ["rejected_field", "Field that the provider rejects removed"],
  ["rewritten_call_id", "Call id rewritten"],
  ["superseded_system", "Older system message left out"],
  ["truncated_output", "Middle of a tool output cut to fit"],
  ["unanswered_call", "Stand-in result for an unanswered call"],
  ["unconvertible", "Left out, since this format cannot hold it"],
]);

export function drawRepairs({ repairs, omitted_events }) {
  if (!repairs.length && !omitted_events) return null;
  const omitted = `${count(omitted_events, "older message")} of the view left out to make room`;
  return h(
    "ul.repairs",
    { "aria-label": "Repairs" },
    omitted_events > 0 && h("li", {}, omitted),
    [...Map.groupBy(repairs, ({ kind }) => kind)].map(([kind, found]) =>
      h(
        "li",
        {},
        h("span", { title: kind }, EXPLANATIONS.get(kind) ?? kind.replaceAll("_", " ")),
        found.slice(-LINKS_SHOWN).map(({ seq }) => eventLink(kind, seq)),
        found.length > LINKS_SHOWN &&
          h("span", {}, `and ${number(found.length - LINKS_SHOWN)} more`),
      ),
    ),
  );
}

function eventLink(kind, seq) {
  return h("a", { ...linkTo({ seq }), "data-key": `${kind}.${seq}` }, `#${seq}`);
}
