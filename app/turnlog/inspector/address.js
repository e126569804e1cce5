// The page's state is its address, so every state can be linked to. It lives in the fragment,
// which reaches no server's log: session, at, seq, budget, format, principal and q.

const listeners = [];

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The current address with some changes. Null or an empty string removes a field. */
function link(changes) {
  const fields = Object.entries({ ...address(), ...changes });
  return `#${new URLSearchParams(fields.filter(([, value]) => value != null && value !== ""))}`;
}

/** A link's attributes. Its target is worked out again on use: the address may have moved on. */
export function linkTo(changes) {
  const renew = ({ currentTarget }) => (currentTarget.href = link(changes));
  return { href: link(changes), onclick: renew, onpointerdown: renew };
}

export const linkToSession = (session, seq = null) => linkTo({ session, seq, at: null });

/** Changes the address without adding a step for the Back button. */
export function adjust(changes) {
  history.replaceState(null, "", link(changes));
  for (const listener of listeners) listener();
}

export function watchAddress(listener) {
  listeners.push(listener);
  addEventListener("hashchange", listener);
  listener();
}
