// Numbers and times as people read them.

const numbers = new Intl.NumberFormat("en");
const times = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const number = (value) => numbers.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const time = (timestamp) => times.format(new Date(timestamp));
export const dotted = (...phrases) => phrases.filter(Boolean).join(" · ");
