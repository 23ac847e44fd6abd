"""Select the messages of a job that have rows in the flow table."""

from typing import NamedTuple

import numpy as np

from rascnet.tasks.analysis.schedule import Messages, Schedule, check_message_count
from rascnet.tasks.graph import IntArray

MAX_LOGGED_MESSAGES = 1 << 20
"""A job with more messages logs only a sample."""
SAMPLE_SIZE = 1 << 16


class MessageLog(NamedTuple):
    stride: int
    numbers: IntArray
    """One message number, counted over all rounds, from each block of `stride` messages."""
    has_row: IntArray
    """For each of `numbers`, whether the message exists and leaves its host."""


def select_messages(
    schedule: Schedule, hosts: IntArray, round_count: int
) -> tuple[MessageLog, Messages]:
    """Return the log, and the messages that have rows, with hosts in place of ranks."""
    count = schedule.message_count * round_count
    check_message_count(count)
    stride = 1 if count <= MAX_LOGGED_MESSAGES else -(-count // SAMPLE_SIZE)
    numbers = np.arange(0, count, stride)
    if stride > 1:  # A fixed offset could select the same step or lane in every block.
        numbers += np.random.default_rng(0).integers(stride, size=len(numbers))
    messages = schedule.describe_messages(numbers % max(schedule.message_count, 1))
    sources, destinations = hosts[messages.sources], hosts[messages.destinations]
    has_row = (numbers < count) & (sources != destinations)
    columns = (sources, destinations, messages.sizes, messages.lanes)
    return MessageLog(stride, numbers, has_row), Messages(*(each[has_row] for each in columns))
