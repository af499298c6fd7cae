"""Small problems with known answers. Whole numbers keep them exact in any float format."""

import math
from typing import Iterable, Sequence

from .result import Failure

SIDE, WINDOW = 16, 3
OUT = SIDE - WINDOW + 1

# Row by row, and none of them symmetric, so that a transposed answer is a wrong one.
LEFT = [float(i * 7 % 11 - 5) for i in range(SIDE * SIDE)]
RIGHT = [float(i * 5 % 13 - 6) for i in range(SIDE * SIDE)]
FILTER = [float(i - 3) for i in range(WINDOW * WINDOW)]

PRODUCT = [
    sum(LEFT[row * SIDE + k] * RIGHT[k * SIDE + column] for k in range(SIDE))
    for row in range(SIDE)
    for column in range(SIDE)
]
CONVOLUTION = [
    sum(w * LEFT[(row + k // WINDOW) * SIDE + column + k % WINDOW] for k, w in enumerate(FILTER))
    for row in range(OUT)
    for column in range(OUT)
]
# One step of gradient descent on sum(sin(x)). The sine makes XLA need libdevice.
STEP = [x - math.cos(x) for x in LEFT]


def each(gpus: int) -> str:
    return "the GPU" if gpus == 1 else f"each of {gpus} GPUs"


def expect(what: str, got: Iterable[float], wanted: Sequence[float]) -> None:
    values = list(got)
    if len(values) != len(wanted):
        raise Failure(f"{what} gave {len(values)} values, not {len(wanted)}", "wrong-result")
    wrong = [i for i, value in enumerate(values) if not abs(value - wanted[i]) < 0.05]
    if wrong:
        raise Failure(
            f"{what} gave a wrong result: {len(wrong)} of {len(wanted)} values differ, "
            f"the first being {values[wrong[0]]:g} for {wanted[wrong[0]]:g}",
            "wrong-result",
        )
