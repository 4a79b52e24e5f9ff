"""Commands as bytes. Rows are framed by NumPy, which is many times faster than a Python call for each."""

import numpy as np

from migrate.common.arrays import Array


def command(*words: str | bytes, rows: tuple[Array, ...] = ()) -> bytes:
    """After the words come the first row of each array in `rows`, then the second of each, and so on."""
    count = len(rows[0]) if rows else 0
    encoded = [word.encode() if isinstance(word, str) else word for word in words]
    head = b"*%d\r\n" % (len(words) + count * len(rows)) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in encoded)
    if not count:
        return head
    columns = []
    for array in rows:
        raw = np.ascontiguousarray(array).reshape(count, -1).view(np.uint8)
        columns += [_repeated(b"$%d\r\n" % raw.shape[1], count), raw, _repeated(b"\r\n", count)]
    return b"".join([head, np.concatenate(columns, axis=1).tobytes()])


def _repeated(text: bytes, count: int) -> Array:
    return np.broadcast_to(np.frombuffer(text, np.uint8), (count, len(text)))
