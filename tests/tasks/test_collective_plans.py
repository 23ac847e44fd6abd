"""Execute plans symbolically, and check which contributions each byte ends with."""

from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from rascnet.errors import InputError
from rascnet.tasks.collectives import steps
from rascnet.tasks.collectives.plan import CHAIN, SCATTER
from rascnet.tasks.collectives.planning import build_plan
from rascnet.tasks.collectives.spec import ALGORITHMS, CollectiveSpec, uses_rings
from rascnet.tasks.collectives.symmetric import count_blocks, get_first_block

GROUPS = [(2, (2,), 1), (7, (1, 7), 0), (8, (2, 4), 4), (12, (3, 2, 2), 3)]


def list_specs(collective_type, algorithm):
    for count, shape, domain_size in GROUPS:
        spec = CollectiveSpec(collective_type, count, 53, algorithm, root=count // 2)
        spec = replace(spec, shape=shape, domain_size=domain_size, chunk_bytes=10)
        yield spec
        yield replace(spec, channels=2, bidirectional=uses_rings(collective_type, algorithm))


def execute_lane(plan, lane, read_payload=lambda *_: None, apply_payload=lambda *_: None):
    """Run `lane` to its end, and return the (sender, receiver, bytes) of its messages."""
    messages, inboxes = [], defaultdict(list)

    def run_member(member):
        for step in range(plan.step_count):
            for index in range(steps.count_sends(plan, member, lane, step)):
                send = (plan, member, lane, step, index)
                peer, size = steps.get_send_peer(*send), steps.get_send_bytes(*send)
                messages.append((member, peer, size))
                inboxes[peer, steps.get_send_step(*send)].append(read_payload(*send))
            expected_count = steps.count_receives(plan, member, lane, step)
            while len(inboxes[member, step]) < expected_count:
                yield step
            assert len(inboxes[member, step]) == expected_count
            for payload in inboxes.pop((member, step)):
                apply_payload(member, payload)

    members, states = [run_member(member) for member in range(plan.member_count)], None
    while states != [None] * len(members):
        previous, states = states, [next(member, None) for member in members]
        assert states != previous, "deadlock"
    assert not inboxes
    return messages


def list_messages(plan):
    return [message for lane in range(plan.lane_count) for message in execute_lane(plan, lane)]


def split(offsets, count, index):
    sizes = [(len(offsets) + block) // count for block in range(index + 1)]
    return offsets[sum(sizes[:-1]) : sum(sizes)]


def get_position(plan, axis_index, member):
    axis = plan._original_axes[axis_index]
    return int(axis.positions[member // axis.stride % axis.length])


def get_lane_phases(plan, lane):
    return plan.phases[lane * plan.phases_per_lane : (lane + 1) * plan.phases_per_lane]


def get_owned_offsets(plan, phase, member, end_axis):
    offsets = range(phase["size_bytes"])
    for index in range(phase["first_outer_axis"], end_axis):
        offsets = split(offsets, plan.axes[index]["length"], get_position(plan, index, member))
    return offsets


class PhaseView:
    """Lets a kernel take an element of `Plan.phases` as its argument."""

    def __init__(self, plan, index):
        self.address = plan.phases[index:].ctypes.data


def list_sent_offsets(plan, member, lane, step, index):
    phase_index = steps.find_phase_index(plan, lane, step)
    phase, view = plan.phases[phase_index], PhaseView(plan, phase_index)
    step -= int(phase["first_step"])
    if phase["pattern"] >= CHAIN:
        return split(range(phase["size_bytes"]), phase["chunk_count"], step - 1)
    length = int(plan.axes[phase["axis"]]["length"])
    segment = get_owned_offsets(plan, phase, member, phase["axis"])
    first = get_first_block(view, length, get_position(plan, phase["axis"], member), step, index)
    blocks = range(first, first + count_blocks(view, length, step))
    return [offset for block in blocks for offset in split(segment, length, block % length)]


def compute_buffers(plan, lane):
    """Return, for each member and byte, the sorted members whose contributions it contains."""
    size = get_lane_phases(plan, lane)[0]["size_bytes"]
    buffers = [[(member,)] * size for member in range(plan.member_count)]

    def read_payload(plan, member, lane, step, index):
        offsets = list_sent_offsets(plan, member, lane, step, index)
        assert len(offsets) == steps.get_send_bytes(plan, member, lane, step, index) > 0
        is_reduction = plan.phases[steps.find_phase_index(plan, lane, step)]["is_reduction"]
        return is_reduction, {offset: buffers[member][offset] for offset in offsets}

    def apply_payload(member, payload):
        is_reduction, values = payload
        for offset, value in values.items():
            previous = buffers[member][offset] if is_reduction else ()
            buffers[member][offset] = tuple(sorted(previous + value))

    execute_lane(plan, lane, read_payload, apply_payload)
    return buffers


def list_owners(plan, lane):
    """Return the member that owns each byte of `lane` after a reduce-scatter."""
    phase = max(get_lane_phases(plan, lane), key=lambda phase: phase["axis"])
    owners = {
        offset: member
        for member in range(plan.member_count)
        for offset in get_owned_offsets(plan, phase, member, phase["axis"] + 1)
    }
    return [owners[offset] for offset in range(phase["size_bytes"])]


def list_cases(*types):
    return [(each, algorithm) for each in types for algorithm in ALGORITHMS[each]]


DATA_FLOW_CASES = list_cases("all-reduce", "reduce-scatter", "all-gather", "broadcast", "reduce")


@pytest.mark.parametrize(
    ("collective_type", "algorithm"), [case for case in DATA_FLOW_CASES if case[1] != "in-switch"]
)
def test_each_byte_ends_with_exactly_the_required_contributions(collective_type, algorithm):
    for spec in list_specs(collective_type, algorithm):
        plan, everyone = build_plan(spec), tuple(range(spec.member_count))
        for lane in range(plan.lane_count):
            buffers = compute_buffers(plan, lane)
            if collective_type == "reduce-scatter":
                owners = list_owners(plan, lane)
                assert {buffers[owner][offset] for offset, owner in enumerate(owners)} == {everyone}
            elif collective_type == "all-gather":
                assert buffers == [[(owner,) for owner in list_owners(plan, lane)]] * len(everyone)
            else:
                results = [buffers[spec.root]] if collective_type == "reduce" else buffers
                expected = (spec.root,) if collective_type == "broadcast" else everyone
                assert {value for buffer in results for value in buffer} == {expected}


@pytest.mark.parametrize(("collective_type", "algorithm"), list_cases(*ALGORITHMS))
def test_totals_equal_those_of_the_expanded_messages(collective_type, algorithm):
    for spec in list_specs(collective_type, algorithm):
        plan = build_plan(spec)
        sizes = [size for _, _, size in list_messages(plan)]
        assert (len(sizes), sum(sizes)) == (plan.message_count, plan.total_bytes)
        assert min(sizes) >= 1


@pytest.mark.parametrize(("collective_type", "algorithm"), list_cases("barrier", "all-to-all"))
def test_no_member_ends_before_all_have_started(collective_type, algorithm):
    for spec in list_specs(collective_type, algorithm):
        known = [{member} for member in range(spec.member_count)]
        execute_lane(
            build_plan(spec),
            0,
            lambda _, member, *send, known=known: set(known[member]),
            lambda member, payload, known=known: known[member].update(payload),
        )
        assert {len(members) for members in known} == {spec.member_count}


@pytest.mark.parametrize("count", [2, 3, 6, 7, 16, 24, 31])
def test_halving_doubling_has_the_minimum_steps_and_bytes_for_any_member_count(count):
    plan = build_plan(CollectiveSpec("all-reduce", count, 1000 * count, "halving-doubling"))

    sent_bytes = Counter()
    for sender, _, size in list_messages(plan):
        sent_bytes[sender] += size
    assert plan.step_count == 2 * (count - 1).bit_length()
    assert set(sent_bytes.values()) == {2000 * (count - 1)}


@pytest.mark.parametrize("count", [4, 9, 14, 32])
def test_no_member_has_children_in_both_trees_except_the_root(count):
    plan = build_plan(CollectiveSpec("broadcast", count, 1000, "tree", root=3))

    first, second = ({sender for sender, _, _ in execute_lane(plan, lane)} for lane in (0, 1))
    assert first & second == {3}


@pytest.mark.parametrize("collective_type", ["gather", "scatter"])
def test_gather_and_scatter_move_one_block_between_the_root_and_each_member(collective_type):
    plan = build_plan(CollectiveSpec(collective_type, 5, 500, root=2))

    pairs = [(member, 2) if collective_type == "gather" else (2, member) for member in (0, 1, 3, 4)]
    assert plan.phases[0]["pattern"] == SCATTER
    assert sorted(list_messages(plan)) == [(*pair, 100) for pair in pairs]


@pytest.mark.parametrize("algorithm", ["direct", "ring"])
def test_skewed_blocks_follow_the_weights_and_their_transpose_reverses_them(algorithm):
    spec = CollectiveSpec("all-to-all", 4, 8004, algorithm, weights=(1, 4, 0, 3))

    dispatch = list_messages(build_plan(spec))
    combine = list_messages(build_plan(replace(spec, is_transposed=True)))

    assert {(peer, size) for _, peer, size in dispatch} == {(0, 1001), (1, 4001), (2, 1), (3, 3001)}
    assert sorted(combine) == sorted((peer, sender, size) for sender, peer, size in dispatch)


def test_channels_leave_each_domain_through_every_member_on_the_same_rail():
    plan = build_plan(CollectiveSpec("all-gather", 16, 1600, channels=4, domain_size=4))

    crossings = {(src, dst) for src, dst, _ in list_messages(plan) if src // 4 != dst // 4}
    assert crossings == {(member, (member + 4) % 16) for member in range(16)}


def test_channels_of_a_tree_load_all_members_of_a_domain_equally():
    plan = build_plan(CollectiveSpec("all-reduce", 16, 800, "tree", channels=4, domain_size=4))

    crossings = Counter(src for src, dst, _ in list_messages(plan) if src // 4 != dst // 4)
    assert all(crossings[member] == crossings[member // 4 * 4] > 0 for member in range(16))


def test_plan_of_33_million_messages_has_two_phases():
    plan = build_plan(CollectiveSpec("all-reduce", 4096, 1 << 30))

    assert (plan.message_count, len(plan.phases)) == (2 * 4095 * 4096, 2)


def test_one_member_has_no_lanes():
    for collective_type, algorithm in list_cases(*ALGORITHMS):
        assert build_plan(CollectiveSpec(collective_type, 1, 10, algorithm)).lane_count == 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"type": "all-gather", "algorithm": "tree"},
            "algorithm=tree does not apply to all-gather",
        ),
        ({"algorithm": "direct", "bidirectional": True}, "bidirectional=true requires rings"),
        ({"root": 8}, "root=8 must be from 0 to 7"),
        ({"shape": (3, 3)}, "whose product is 8"),
        ({"domain_size": 3}, "a divisor of 8"),
        ({"algorithm": "tree", "chunk_bytes": 1}, "Increase chunk"),
        ({"size_bytes": 10**18}, "Decrease size"),
    ],
)
def test_invalid_spec_is_rejected(fields, message):
    fields = {"type": "all-reduce", "member_count": 8, "size_bytes": 10**9} | fields
    with pytest.raises(InputError, match=message):
        build_plan(CollectiveSpec(**fields))
