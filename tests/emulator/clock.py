"""A GPU that runs nothing, and whose events tell the times that a test has scripted."""

import ctypes
import threading

INVALID_VALUE, NOT_READY, RELAXED_MODE = 1, 600, 2


class ScriptedClock:
    """`seconds(variant, call)` gives each launch's time, from the variant's index and the launch's number.

    The host runs `lag` launches ahead of the GPU, so an event has happened only after that many more.
    """

    def __init__(self, launches, seconds, lag=0):
        plans = [launch.arguments(0, 0, 1, 0)[2] for launch in launches]
        self._numbers = {
            (launch.blocks, launch.shared_bytes, plan): number
            for number, (launch, plan) in enumerate(zip(launches, plans, strict=True))
        }
        self._plan_bytes, self._seconds, self._lag = len(plans[0]), seconds, lag
        self._lock, self._now, self._events = threading.Lock(), {}, {}
        self.ran = []  # each launch's variant
        self.event_calls = 0
        self.refused = set()  # the variants whose launches fail
        self.error = 0  # what a record of an event returns

    def launch(self, blocks, shared_bytes, plan, stream):
        variant = self._numbers[blocks, shared_bytes, ctypes.string_at(plan, self._plan_bytes)]
        if variant in self.refused:
            return INVALID_VALUE
        with self._lock:
            self._now[stream] = self._now.get(stream, 0) + self._seconds(variant, len(self.ran))
            self.ran.append(variant)
        return 0

    def record(self, event, stream):
        with self._lock:
            self.event_calls += 1
            self._events[event] = self._now.get(stream, 0), len(self.ran), stream
        return self.error

    def elapsed(self, milliseconds, start, stop, capture_mode):
        assert capture_mode == RELAXED_MODE, "this would spoil a capture in another thread"
        self.event_calls += 1
        (began, _, stream), (ended, launches, same) = self._events[start], self._events[stop]
        assert stream == same
        if len(self.ran) < launches + self._lag:
            return NOT_READY
        milliseconds[0] = 1e3 * (ended - began)
        return 0
