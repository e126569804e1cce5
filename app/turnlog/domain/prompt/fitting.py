"""Where to clear and where to cut, so that a prompt fits and the next one starts the same way.

The log is divided into epochs at multiples of half the room. What came before the current epoch
is shrunk until a whole epoch fits behind it. That depends on nothing later, so the prompt only
grows until the next epoch starts. Where large messages leave no room for that, shorter epochs
are tried, and at last an exact fit.
"""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import NamedTuple

from turnlog.domain.prompt.entry import LANDMARK, Entry
from turnlog.domain.turns import cut_places

_SHORTEST_EPOCH = 16


class Cut(NamedTuple):
    start: int  # entries before this one go, except those that always stay
    clear: int  # entries before this one lose their long tool outputs


WHOLE = Cut(0, 0)


class WindowTooShort(Exception):
    """The answer depends on events before those that were read."""


class Fitter:
    def __init__(
        self, entries: list[Entry], room: int, *, complete: bool, sheds_reasoning: bool
    ) -> None:
        self._entries, self._room, self._complete = entries, room, complete
        outlines = [entry.outline for entry in entries]
        rounds, self._turns = cut_places(outlines)
        self._rounds = rounds if rounds[:1] == [0] else [0, *rounds]
        self._users = [i for i, o in enumerate(outlines) if o.role == "user" and not o.synthetic]
        self._fixed = [i for i, o in enumerate(outlines) if o.pinned or o.synthetic]
        self._tokens = list(accumulate([entry.tokens for entry in entries], initial=0))
        savings = [
            o.saving if o.answers else o.reasoning if sheds_reasoning else 0 for o in outlines
        ]
        self._savings = list(accumulate(savings, initial=0))
        self._window = next(
            (i for i, entry in enumerate(entries) if entry.offset != LANDMARK), len(entries)
        )

    def staying(self, start: int, end: int) -> list[int]:
        """The entries before `start` that stay all the same."""
        staying = self._fixed[: bisect_left(self._fixed, start)]
        if users := bisect_left(self._users, end):
            newest_user = self._users[users - 1]
            if newest_user < start and not self._entries[newest_user].outline.pinned:
                return sorted([*staying, newest_user])
        return staying

    def cost(self, cut: Cut, end: int) -> int:
        start, clear = cut
        cost = self._tokens[end] - self._tokens[start]
        if clear > start:
            cost -= self._savings[clear] - self._savings[start]
        for index in self.staying(start, end):
            cost += self._entries[index].tokens
        return cost

    def newest_round(self, end: int) -> int:
        return self._rounds[max(bisect_left(self._rounds, end) - 1, 0)]

    def choose(self, end: int, now: int) -> Cut:
        """The cut for the entries before `end`, when the running total of tokens is `now`.

        It does not fit only if nothing but the newest round is left to shrink.
        """
        if not self._complete:
            if self.cost(Cut(min(self._window, end), end), end) <= self._room:
                raise WindowTooShort
        elif self.cost(WHOLE, end) <= self._room:
            return WHOLE
        rounds = max(bisect_left(self._rounds, end), 1)
        epoch = self._room // 2
        while epoch >= _SHORTEST_EPOCH:
            began = now - now % epoch
            before = bisect_right(self._rounds, began, hi=rounds, key=self._offset)
            settled = self._rounds[max(before - 1, 0)]
            allowance = self._room - (began + epoch - self._offset(settled))
            if allowance - self.cost(Cut(settled, 0), settled) >= epoch // 4:
                cut = self._shrink(settled, allowance, end, through=settled)
                if self.cost(cut, end) <= self._room:
                    return cut
            epoch //= 2
        newest = self.newest_round(end)
        return self._shrink(newest, self._room, end, through=end)

    def _offset(self, index: int) -> int:
        return self._entries[index].offset

    def _shrink(self, settled: int, allowance: int, end: int, *, through: int) -> Cut:
        """The least change before `settled` that brings all before `through` to `allowance`."""
        excess = self._tokens[through] - allowance
        if self._complete and self._savings[settled] >= excess:
            return Cut(0, bisect_left(self._savings, excess))
        starts = bisect_left(self._rounds, settled)
        found = bisect_left(
            self._rounds,
            True,
            hi=starts,
            key=lambda start: self.cost(Cut(start, settled), through) <= allowance,
        )
        return self._settle(Cut(self._rounds[found], settled), end)

    def _settle(self, ideal: Cut, end: int) -> Cut:
        """Older turns go whole, and nothing goes while clearing, or the loss of those, will do."""
        turns = bisect_left(self._turns, end)
        newest_turn = self._turns[turns - 1] if turns else 0
        next_turn = bisect_left(self._turns, ideal.start, hi=turns)
        for start in (0, self._turns[next_turn] if next_turn < turns else newest_turn):
            if self.cost(Cut(start, ideal.clear), end) <= self._room:
                return Cut(start, ideal.clear)
        return Cut(max(ideal.start, newest_turn), ideal.clear)
