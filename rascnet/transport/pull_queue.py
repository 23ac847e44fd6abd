"""The pulls that wait at a receiver, by priority and then by round, and a pulled sender's timers.

Each pull of a connection belongs to a later round than its previous one, so connections of one
priority are served in turn. The queue is a skew heap, whose nodes are slots of one pool.
"""

from rascnet.engine.records import NEVER, Connection
from rascnet.jit import I32, Span, Struct, kernel
from rascnet.runtime.pool import NULL_SLOT
from rascnet.transport.recovery import Sender, get_rto_ps, is_fully_acked

MAX_CONTROL_BURST = 255
"""htsim serves headers with strict priority. This limit only prevents starvation of data."""


class Pull(Struct):
    priority: int
    round_number: int
    slot: I32
    generation: I32
    """The pull is cancelled if its connection has moved to a later generation."""
    left: I32
    right: I32


@kernel
def merge_pull_queues(pulls: Span[Pull], first: int, second: int) -> int:
    """Merge the heaps with roots `first` and `second`, and return the root. Ties go to `first`."""
    root = parent = NULL_SLOT
    while second != NULL_SLOT:
        if first == NULL_SLOT or _is_earlier_pull(pulls[second], pulls[first]):
            first, second = second, first
        if parent == NULL_SLOT:
            root = first
        else:
            pulls[parent].left = first
        if second != NULL_SLOT:
            parent = first
            first, pulls[parent].right = pulls[parent].right, pulls[parent].left
    return first if root == NULL_SLOT else root


@kernel
def _is_earlier_pull(pull: Pull, other: Pull) -> bool:
    return (pull.priority, pull.round_number) < (other.priority, other.round_number)


@kernel
def update_pulled_sender(
    sender: Sender, connection: Connection, may_send: bool, pull_wait_ps: int, now_ps: int
) -> None:
    """Set `ready_ps` and `deadline_ps`. An idle sender adds `pull_wait_ps`, for a lost pull."""
    connection.ready_ps = now_ps if may_send else NEVER
    if may_send or is_fully_acked(sender, connection):
        connection.deadline_ps = NEVER
    elif connection.deadline_ps == NEVER:
        wait_ps = pull_wait_ps if sender.in_flight.first == NULL_SLOT else 0
        connection.deadline_ps = now_ps + get_rto_ps(sender) + wait_ps
