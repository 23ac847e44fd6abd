"""A sparse vector of coefficients for the rows of a `DenseTable`."""

from rascnet.jit import I32, Span, Struct, count_trailing_zeros, kernel, zeros

_WORD_BITS = 6


class RowSums(Struct):
    """Row h is that of source host h, and row `host_count` + h that of destination host h."""

    private_fields = ("coefficients", "used_bits", "rows")

    host_count: int
    coefficients: Span[float]
    used_bits: Span[int]
    rows: Span[I32]

    def __init__(self, host_count: int) -> None:
        super().__init__(
            host_count=host_count,
            coefficients=zeros(float, 2 * host_count),
            used_bits=zeros(int, (2 * host_count >> _WORD_BITS) + 1),
            rows=zeros(I32, 2 * host_count),
        )


@kernel
def add_flow_rows(sums: RowSums, src: int, dst: int, coefficient: float) -> None:
    for row in (src, sums.host_count + dst):
        sums.coefficients[row] += coefficient
        sums.used_bits[row >> _WORD_BITS] |= 1 << (row & (1 << _WORD_BITS) - 1)


@kernel
def list_rows(sums: RowSums) -> Span[I32]:
    """Return the rows added since the last call, in ascending order. Pass them to `clear_rows`."""
    rows, count = sums.rows, 0
    for word in range(len(sums.used_bits)):
        bits, sums.used_bits[word] = sums.used_bits[word], 0
        while bits:
            rows[count] = (word << _WORD_BITS) + count_trailing_zeros(bits)
            count, bits = count + 1, bits & bits - 1
    return rows.subspan(0, count)


@kernel
def clear_rows(sums: RowSums, rows: Span[I32]) -> None:
    for row in rows:
        sums.coefficients[row] = 0.0
