"""4-bit values, one to a byte, packed as each format defines it. Weights are (inputs, outputs), or (K, N)."""

import numpy as np

# Each is a pattern and its lengths, from the first format to the second. docs/recipes.md has the same.
REPACKS = {
    ("linear", "gptq"): ("n (k r) -> k (n r)", {"r": 8}),
    ("linear", "awq"): ("(n b a) k -> k (n a b)", {"a": 2, "b": 4}),
    ("awq", "gptq"): ("(k r) (n a b) -> k (n b a r)", {"r": 8, "a": 2, "b": 4}),
    ("gptq", "awq"): ("k (n b a r) -> (k r) (n a b)", {"r": 8, "a": 2, "b": 4}),
    ("gptq", "marlin"): (
        "(k h) (n j b c t e) -> k (n c t j e b h)",
        {"h": 2, "j": 4, "b": 2, "c": 8, "t": 4, "e": 2},
    ),
    ("awq", "marlin"): (
        "(k h t e) (n j b a c) -> k (n c a t j e b h)",
        {"h": 2, "t": 4, "e": 2, "j": 4, "b": 2, "a": 2, "c": 4},
    ),
}
# Nibble i of a word holds this one of eight neighbours, so that one mask takes two neighbours at once.
INTERLEAVED = [0, 2, 4, 6, 1, 3, 5, 7]


def unpack(x):
    pairs = np.ascontiguousarray(x, x.dtype.newbyteorder("<")).view("u1")
    return np.stack([pairs & 15, pairs >> 4], -1).reshape(*x.shape[:-1], 2 * pairs.shape[-1])


def pack(values, dtype="i4"):
    pairs = np.ascontiguousarray(values[..., ::2] | values[..., 1::2] << 4)
    return pairs.view(np.dtype(dtype).newbyteorder("<")).astype(dtype)


def linear(weights):
    """(N, K / 8), as a linear layer's rows are."""
    return pack(weights.T)


def gptq(weights):
    """(K / 8, N): a word holds eight consecutive inputs of one output."""
    words = np.zeros((len(weights) // 8, weights.shape[1]), "u4")
    for k, row in enumerate(weights):
        words[k // 8] |= row.astype("u4") << 4 * (k % 8)
    return words.view("i4")


def awq(weights):
    """(K, N / 8): a word holds eight consecutive outputs of one input, interleaved."""
    words = np.zeros((len(weights), weights.shape[1] // 8), "u4")
    for nibble, column in enumerate(INTERLEAVED):
        words |= weights[:, column::8].astype("u4") << 4 * nibble
    return words.view("i4")


def marlin(weights):
    """(K / 16, 2 N): in each 16 x 64 tile, a lane's four words are its operands for four 16 x 16 products.

    In the B operand of mma.m16n8k16, a lane has one column, and two pairs of rows that are eight apart.
    """
    inputs, outputs = weights.shape
    words = np.zeros((inputs // 16, outputs // 64, 32, 4), "u4")
    for lane, product in np.ndindex(32, 4):
        rows = [2 * (lane % 4) + offset for offset in (0, 1, 8, 9)]
        places = [(row, 16 * product + 8 * half + lane // 4) for half in (0, 1) for row in rows]
        for nibble, (row, column) in enumerate(places[k] for k in INTERLEAVED):
            words[..., lane, product] |= weights[row::16, column::64].astype("u4") << 4 * nibble
    return words.reshape(inputs // 16, -1).view("i4")
