"""Shortest remaining processing time, as in pFabric (Alizadeh and others, SIGCOMM 2013).

pFabric ranks by unacknowledged bytes. This uses unsent bytes, which every transport has.
"""

from rascnet.engine.api import Engine, Simulation, get_remaining_bytes
from rascnet.engine.records import Connection, EgressPort, Header, Packet, Program
from rascnet.jit import kernel
from rascnet.scheduling.base import SCHEDULERS, Scheduler


class SizeHeader(Header):
    remaining_bytes: int


class SrptProgram(Program):
    header: SizeHeader
    engine: Engine


@SCHEDULERS.add("srpt")
class Srpt(Scheduler):
    """Ports and NICs serve the flow with the fewest bytes left, and keep each flow in order.

    A full queue drops from the flow with the most. The rank takes no wire bytes.
    """

    def create_program(self, simulation: Simulation) -> Program:
        return SrptProgram(
            engine=simulation.engine,
            on_send=write_remaining_bytes,
            rank=read_remaining_bytes,
            rank_sender=count_remaining_bytes,
            keeps_flow_order=True,
            data_header_bytes=0,
            ack_header_bytes=0,
        )


@kernel
def count_remaining_bytes(program: SrptProgram, connection: Connection) -> int:
    return get_remaining_bytes(program.engine, connection, connection.next_new_seq)


@kernel
def write_remaining_bytes(
    program: SrptProgram, connection: Connection, packet: Packet, now_ps: int
) -> None:
    program.header.remaining_bytes = get_remaining_bytes(program.engine, connection, packet.seq)


@kernel
def read_remaining_bytes(
    program: SrptProgram, port: EgressPort, packet: Packet, now_ps: int
) -> int:
    return program.header.remaining_bytes
