"""Select how many threads run a team's workers. No result depends on it."""

from rascnet.cores import count_usable_cores
from rascnet.engine.parallel.layout import MIN_THREAD_EVENTS

_MIN_CORE_SHARE = 0.65
"""If its threads get less of their cores than this, the machine is oversubscribed."""
_BACKOFF_SLICES = 8


class ThreadCount:
    def __init__(self, worker_count: int) -> None:
        # Threads beyond the cores would only spin at barriers, so they share the workers instead.
        self.maximum = min(worker_count, count_usable_cores())
        self.value = self._limit = self.maximum
        self._backoff_slices = 0

    def adapt_to_slice(self, round_events: int, granted_cores: float) -> None:
        """Use fewer threads while events are sparse, or while other programs take the cores."""
        self._backoff_slices -= 1
        if granted_cores < _MIN_CORE_SHARE * self.value:
            self._limit, self._backoff_slices = max(round(granted_cores), 1), _BACKOFF_SLICES
        elif self._backoff_slices <= 0:
            self._limit = self.maximum
        self.value = min(max(round_events // MIN_THREAD_EVENTS, 1), self._limit)
