"""`maxActiveRuns`: which runs of one profile may have a pod. The oldest goes first."""

import heapq
from dataclasses import dataclass, field


@dataclass
class Slots:
    limit: int = 1
    active: set[str] = field(default_factory=set)
    # When each waiting run was created, by UID.
    waiting: dict[str, str] = field(default_factory=dict)
    # When a runner of the profile last started, on `State.clock`.
    last_start: float = 0

    def take(self, uid: str, created_at: str) -> bool:
        if uid not in self.active:
            self.waiting[uid] = created_at
            if uid not in self.next_in_line():
                return False
            del self.waiting[uid]
            self.active.add(uid)
        return True

    def give_up(self, uid: str) -> list[str]:
        """Returns the runs that may start now."""
        was_here = uid in self.active or self.waiting.pop(uid, None) is not None
        self.active.discard(uid)
        return self.next_in_line() if was_here else []

    def next_in_line(self) -> list[str]:
        free = self.limit - len(self.active)
        return heapq.nsmallest(free, self.waiting, key=self.waiting.__getitem__) if free > 0 else []
