"""The plug-in API reports an incomplete scheme when it is installed."""

from pathlib import Path

import pytest

PLUGIN = """
from rascnet.engine.records import HAS_HOP_HOOK
from rascnet.transport import roce, udp
from rascnet.transport.base import TRANSPORTS, Transport

@TRANSPORTS.add("incomplete")
class Incomplete(Transport):
    def install(self, stack, simulation, routing):
        {statement}
        return {{}}
"""


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("pass", "no send_packet hook"),
        ("stack.send_pakcet = udp.send_packet", "send_pakcet"),
        ("stack.send_packet, stack.packet_flags = udp.send_packet, HAS_HOP_HOOK", "no on_hop hook"),
        (
            "stack.send_packet, stack.on_ack = udp.send_packet, roce.on_ack",
            "no receive_packet hook",
        ),
    ],
)
def test_missing_or_misspelt_hook_is_rejected(statement, expected, start_python):
    Path("incomplete.py").write_text(PLUGIN.format(statement=statement))
    arguments = ("run", "--plugin", "incomplete.py", "-t", "star:4", "-s", "ecmp/incomplete")
    process = start_python("-m", "cli", *arguments)
    assert expected in process.communicate(timeout=300)[1]
    assert process.returncode == 2
