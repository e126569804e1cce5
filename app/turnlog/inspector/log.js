// The log pane. It holds a window of the log, so its cost does not depend on the log's length.

import { read } from "./api.js";
import { action, h, redraw } from "./dom.js";
import { drawEvents } from "./events.js";
import { count } from "./words.js";

const PAGE = 100;
const MOST_EVENTS = 500;

export class LogPane {
  #events = [];
  #place = null; // the `at` and `seq` that the window was chosen for
  #first = 1;
  #last = Infinity; // follows the end of the log, or stops at a `seq`
  #drawn = null;

  /** `refresh` has `update` called again. */
  constructor(pane, path, signal, refresh) {
    Object.assign(this, { scroller: pane.querySelector(".scroller"), path, signal, refresh });
  }

  /** After a break in the stream, the id may name a session that was created anew. */
  forget() {
    this.#events = [];
    this.#drawn = null;
  }

  async update(timeline, { at, seq }) {
    // A boundary's view holds its summary, which comes after it in the log.
    const end = Math.max(timeline.at.version, timeline.in_view.at(-1)?.[1] ?? 0);
    const target = /^[1-9]\d*$/.test(seq) && Number(seq) <= end ? Number(seq) : null;
    const moved = this.#place !== `${at} ${seq}`;
    if (moved) {
      this.#last = target && target + PAGE / 2 < end ? target + PAGE / 2 : Infinity;
      this.#first = Math.min(this.#last, end) - PAGE + 1;
    }
    const last = Math.min(this.#last, end);
    const first = (this.#first = Math.max(this.#first, last - MOST_EVENTS + 1, 1));
    const drawing = `${first} ${last} ${end}`;
    if (!moved && this.#drawn === drawing) return;
    await this.#load(first, last);
    [this.#place, this.#drawn] = [`${at} ${seq}`, drawing];

    const restoreScroll = this.#rememberScroll();
    if (last === end) this.#last = Infinity;
    redraw(
      this.scroller,
      first > 1 && action("earlier", count(first - 1, "earlier event"), () => this.#earlier(last)),
      drawEvents(this.#events, timeline, moved && target),
      last < end && action("later", count(end - last, "later event"), () => this.#later(last)),
      end === 0 && h("p.empty", {}, "The log is empty at this version."),
    );
    const wanted = this.#stamp(`seq.${target}`)?.closest(".result, .message, .mark");
    wanted?.classList.add("target");
    if (!moved) restoreScroll();
    else if (wanted) wanted.scrollIntoView({ block: "nearest" });
    else this.scroller.scrollTop = this.scroller.scrollHeight;
  }

  #earlier(last) {
    this.#first = Math.max(this.#first - PAGE, 1);
    if (last - this.#first >= MOST_EVENTS) this.#last = this.#first + MOST_EVENTS - 1;
    this.refresh();
  }

  #later(last) {
    this.#last = last + PAGE;
    this.refresh();
  }

  /** Events never change, so those at the window's start that are here already are kept. */
  async #load(first, last) {
    let events = this.#events.filter(({ seq }) => first <= seq && seq <= last);
    if (events[0]?.seq !== first) events = [];
    const after_seq = first + events.length - 1;
    if (after_seq < last) {
      const query = { after_seq, limit: last - after_seq };
      events.push(...(await read(`${this.path}/events`, { query, signal: this.signal })).events);
    }
    this.#events = events;
  }

  #stamp(key) {
    return this.scroller.querySelector(`[data-key="${key}"]`);
  }

  /** A reader at the end of the log stays at its end; any other keeps the line they are on. */
  #rememberScroll() {
    const { scroller } = this;
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    if (atEnd && this.#last === Infinity) return () => (scroller.scrollTop = scroller.scrollHeight);
    const top = (node) => node.getBoundingClientRect().top;
    const anchor = [...scroller.querySelectorAll(".stamp, .run > summary")].find(
      (node) => node.checkVisibility() && top(node) >= top(scroller),
    );
    const before = anchor && top(anchor);
    return () => {
      const again = anchor && this.#stamp(anchor.dataset.key);
      if (again) scroller.scrollTop += top(again) - before;
    };
  }
}
