"""The one-forward-one-backward (1F1B) pipeline schedule, plain or interleaved."""

from collections.abc import Iterator
from typing import NamedTuple


class Pass(NamedTuple):
    """The forward or backward computation of one microbatch on one chunk of consecutive layers."""

    is_forward: bool
    microbatch: int
    chunk: int
    """The chunk's index in the whole model. Stage s has the chunks s, s + `stage_count`, ..."""


def schedule_passes(
    stage: int, stage_count: int, chunks_per_stage: int, microbatch_count: int
) -> Iterator[Pass]:
    """Yield the passes of `stage`: a warm-up of forward passes, then the two kinds in turn."""
    pass_count, warmup_count = microbatch_count * chunks_per_stage, stage_count - stage - 1
    if chunks_per_stage > 1:
        warmup_count = 2 * warmup_count + (chunks_per_stage - 1) * stage_count

    def create_pass(is_forward: bool, index: int) -> Pass:
        run_index, offset = divmod(index, stage_count)
        batch_index, local_chunk = divmod(run_index, chunks_per_stage)
        if not is_forward:
            local_chunk = chunks_per_stage - 1 - local_chunk
        microbatch = batch_index * stage_count + offset
        return Pass(is_forward, microbatch, local_chunk * stage_count + stage)

    for index in range(pass_count + warmup_count):
        if index < pass_count:
            yield create_pass(True, index)
        if index >= warmup_count:
            yield create_pass(False, index - warmup_count)
