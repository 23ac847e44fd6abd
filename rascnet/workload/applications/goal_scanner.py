"""A compiled scanner for the rank blocks of a GOAL file, which may have millions of lines."""

import numpy as np

from rascnet.jit import U8, Span, Struct, kernel, noinline_kernel, to_span, zeros
from rascnet.runtime.rng import hash64, uniform_int
from rascnet.tasks.graph import ANY, COMPUTE, RECEIVE, SEND

(
    NO_ERROR,
    INVALID_STATEMENT,
    NUMBER_TOO_LARGE,
    UNKNOWN_LABEL,
    INVALID_BLOCK_START,
    RANK_TOO_LARGE,
    REPEATED_RANK,
    UNCLOSED_BLOCK,
) = range(8)
NO_INDEX = -1
_MAX_NUMBER_DIV_10, _MAX_NUMBER_MOD_10 = divmod((1 << 64) - 2, 10)
"""Numbers are stored as signed 64-bit integers, in which 2^64 - 1 is the wildcard."""
_NEWLINE, _SPACE, _TAB, _COLON, _OPEN, _CLOSE, _UNDERSCORE, _ZERO, _A, _B, _I = b"\n \t:{}_0abi"
_RANK, _CALC, _SEND, _RECV, _TO, _FROM, _TAG, _CPU, _NIC, _REQUIRES, _WILDCARD = (
    int.from_bytes(keyword, "little")
    for keyword in b"rank calc send recv to from tag cpu nic requires -1".split()
)


class Operation(Struct):
    line: int
    rank: int
    label: int
    """The label's position in the text, or NO_INDEX."""
    kind: int
    amount: int
    """Bytes, or the nanoseconds of a calc."""
    peer: int
    tag: int
    cpu: int
    nic: int


class Dependency(Struct):
    line: int
    predecessor: int
    """A label's position in the text until the block ends, and then its operation's index."""
    successor: int
    is_on_start: bool


class Scanner(Struct):
    text: Span[U8]
    """Ends in a newline, at which every token ends."""
    position: int
    line: int
    rank: int
    error: int
    """The first error. `line` and `rank` are its location."""
    has_block: Span[bool]
    operations: Span[Operation]
    operation_count: int
    dependencies: Span[Dependency]
    dependency_count: int
    buckets: Span[int]
    """Storage for an open-addressing table from one block's labels to operation indices."""
    repeated_label_count: int
    repeated_label_line: int

    def __init__(self, text: bytes, position: int, line: int, rank_count: int) -> None:
        """Prepare to scan `text` from `position`, which is on `line`."""
        characters = np.append(np.frombuffer(text, np.uint8), np.uint8(_NEWLINE))
        # Each statement ends at a newline or at its block's brace. Unused records are not touched.
        terminator_count = int(np.count_nonzero(characters == _NEWLINE)) + rank_count
        max_statements = min(terminator_count, len(text) // len(b"calc") + 1)
        super().__init__(
            text=to_span(U8, characters),
            position=position,
            line=line,
            has_block=zeros(bool, rank_count),
            operations=zeros(Operation, max_statements),
            dependencies=zeros(Dependency, max_statements),
            buckets=zeros(int, 2 * max_statements + 1),
        )


@noinline_kernel
def scan_blocks(scanner: Scanner) -> None:
    """Scan the text up to its end or the first error."""
    while not scanner.error and _skip_empty_lines(scanner):
        first_operation, first_dependency = scanner.operation_count, scanner.dependency_count
        _scan_block_start(scanner)
        block_line = scanner.line
        while not scanner.error:
            if not _skip_empty_lines(scanner):
                scanner.error, scanner.line = UNCLOSED_BLOCK, block_line
            elif _accept_keyword(scanner, _CLOSE):
                _resolve_labels(scanner, first_operation, first_dependency)
                break
            else:
                _scan_statement(scanner)


@kernel
def _require(scanner: Scanner, is_valid: bool, error: int) -> None:
    if not is_valid and not scanner.error:
        scanner.error = error


@kernel
def _skip_empty_lines(scanner: Scanner) -> bool:
    """Advance to the next token, and return False if there is none."""
    while _peek_character(scanner) == _NEWLINE:
        if scanner.position + 1 == len(scanner.text):
            return False
        scanner.position += 1
        scanner.line += 1
    return True


@kernel
def _peek_character(scanner: Scanner) -> int:
    """Skip spaces and tabs, and return the next character."""
    while scanner.text[scanner.position] == _SPACE or scanner.text[scanner.position] == _TAB:
        scanner.position += 1
    return scanner.text[scanner.position]


@noinline_kernel
def _accept_keyword(scanner: Scanner, keyword: int) -> bool:
    """Skip the little-endian bytes of `keyword` and return True, if they come next."""
    _peek_character(scanner)
    position = scanner.position
    while keyword and scanner.text[position] == keyword & 0xFF:
        position, keyword = position + 1, keyword >> 8
    if keyword == 0:
        scanner.position = position
    return keyword == 0


@kernel
def _is_digit(character: int) -> bool:
    return _ZERO <= character < _ZERO + 10


@kernel
def _is_letter(character: int) -> bool:
    return _A <= character | 0x20 < _A + 26


@kernel
def _is_in_label(character: int) -> bool:
    return _is_letter(character) or _is_digit(character) or character == _UNDERSCORE


@noinline_kernel
def _scan_number(scanner: Scanner, allows_wildcard: bool) -> int:
    if allows_wildcard and _accept_keyword(scanner, _WILDCARD):
        return ANY
    _require(scanner, _is_digit(_peek_character(scanner)), INVALID_STATEMENT)
    number = 0
    while not scanner.error and _is_digit(scanner.text[scanner.position]):
        digit = scanner.text[scanner.position] - _ZERO
        max_prefix = _MAX_NUMBER_DIV_10 - (digit > _MAX_NUMBER_MOD_10)
        _require(scanner, 0 <= number <= max_prefix, NUMBER_TOO_LARGE)
        number = (5 * number + (digit >> 1)) << 1 | digit & 1  # Avoids signed overflow.
        scanner.position += 1
    return number


@kernel
def _scan_label(scanner: Scanner) -> int:
    """Skip a label, and return its position."""
    _require(scanner, _is_letter(_peek_character(scanner)), INVALID_STATEMENT)
    label = scanner.position
    while _is_in_label(scanner.text[scanner.position]):
        scanner.position += 1
    return label


@kernel
def _scan_block_start(scanner: Scanner) -> None:
    is_valid = _accept_keyword(scanner, _RANK) and _is_digit(_peek_character(scanner))
    _require(scanner, is_valid, INVALID_BLOCK_START)
    scanner.rank = _scan_number(scanner, False)
    _require(scanner, _accept_keyword(scanner, _OPEN), INVALID_BLOCK_START)
    _require(scanner, 0 <= scanner.rank < len(scanner.has_block), RANK_TOO_LARGE)
    if not scanner.error:
        _require(scanner, not scanner.has_block[scanner.rank], REPEATED_RANK)
        scanner.has_block[scanner.rank] = True


@kernel
def _scan_statement(scanner: Scanner) -> None:
    label = _scan_label(scanner)
    has_label = _accept_keyword(scanner, _COLON)
    is_on_start = not has_label and _accept_keyword(scanner, _I)
    if not has_label and _accept_keyword(scanner, _REQUIRES):
        dependency = scanner.dependencies[scanner.dependency_count]
        dependency.line, dependency.is_on_start = scanner.line, is_on_start
        dependency.successor, dependency.predecessor = label, _scan_label(scanner)
        scanner.dependency_count += 1
    else:
        if not has_label:
            scanner.position, label = label, NO_INDEX
        _scan_operation(scanner, label)
    terminator = _peek_character(scanner)
    _require(scanner, terminator == _NEWLINE or terminator == _CLOSE, INVALID_STATEMENT)


@kernel
def _scan_operation(scanner: Scanner, label: int) -> None:
    if _accept_keyword(scanner, _CALC):
        kind = COMPUTE
    elif _accept_keyword(scanner, _SEND):
        kind = SEND
    elif _accept_keyword(scanner, _RECV):
        kind = RECEIVE
    else:
        _require(scanner, False, INVALID_STATEMENT)
        return
    operation = scanner.operations[scanner.operation_count]
    scanner.operation_count += 1
    operation.line, operation.rank, operation.label = scanner.line, scanner.rank, label
    operation.kind, operation.amount = kind, _scan_number(scanner, False)
    if kind != COMPUTE:
        preposition = _TO if kind == SEND else _FROM
        is_valid = _accept_keyword(scanner, _B) and _accept_keyword(scanner, preposition)
        _require(scanner, is_valid, INVALID_STATEMENT)
        operation.peer = _scan_number(scanner, kind == RECEIVE)
        if _accept_keyword(scanner, _TAG):
            operation.tag = _scan_number(scanner, kind == RECEIVE)
    if _accept_keyword(scanner, _CPU):
        operation.cpu = _scan_number(scanner, False)
    if kind != COMPUTE and _accept_keyword(scanner, _NIC):
        operation.nic = _scan_number(scanner, False)


@kernel
def _resolve_labels(scanner: Scanner, first_operation: int, first_dependency: int) -> None:
    """Replace the labels in the current block's dependencies by the indices of operations."""
    buckets = scanner.buckets.subspan(0, 2 * (scanner.operation_count - first_operation) + 1)
    buckets.fill(NO_INDEX)
    for index in range(first_operation, scanner.operation_count):
        operation = scanner.operations[index]
        if operation.label != NO_INDEX:
            bucket = _find_bucket(scanner, buckets, operation.label)
            if buckets[bucket] == NO_INDEX:
                buckets[bucket] = index
            else:
                scanner.repeated_label_count += 1
                scanner.repeated_label_line = operation.line
    for index in range(first_dependency, scanner.dependency_count):
        dependency = scanner.dependencies[index]
        successor = buckets[_find_bucket(scanner, buckets, dependency.successor)]
        predecessor = buckets[_find_bucket(scanner, buckets, dependency.predecessor)]
        if successor == NO_INDEX or predecessor == NO_INDEX:
            scanner.error, scanner.line = UNKNOWN_LABEL, dependency.line
            scanner.position = dependency.predecessor if successor >= 0 else dependency.successor
            return
        dependency.successor, dependency.predecessor = successor, predecessor


@noinline_kernel
def _find_bucket(scanner: Scanner, buckets: Span[int], label: int) -> int:
    """Return the bucket of the operation with `label`, or else an empty one."""
    digest, position = 0, label
    while _is_in_label(scanner.text[position]):
        digest, position = hash64(digest, scanner.text[position]), position + 1
    bucket = uniform_int(digest, len(buckets))
    while buckets[bucket] != NO_INDEX:
        if _are_labels_equal(scanner.text, label, scanner.operations[buckets[bucket]].label):
            break
        bucket = (bucket + 1) % len(buckets)
    return bucket


@kernel
def _are_labels_equal(text: Span[U8], first: int, second: int) -> bool:
    while _is_in_label(text[first]) and text[first] == text[second]:
        first, second = first + 1, second + 1
    return not (_is_in_label(text[first]) or _is_in_label(text[second]))
