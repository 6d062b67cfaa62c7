"""Selection from blocks of distances."""

import numpy as np

from riemdask.kernels.compiler import kernel


@kernel
def smallest_columns(block: np.ndarray, count: int) -> np.ndarray:
    """Where each row's `count` smallest entries are, (rows, count); ties go to the earlier."""
    columns = np.zeros((block.shape[0], count), np.int64)
    values = np.empty(count)
    for row in range(block.shape[0]):
        for place in range(count):
            values[place] = np.inf
        for column in range(block.shape[1]):
            value = block[row, column]
            if value < values[count - 1]:
                place = count - 1
                while place > 0 and value < values[place - 1]:
                    values[place] = values[place - 1]
                    columns[row, place] = columns[row, place - 1]
                    place -= 1
                values[place] = value
                columns[row, place] = column
    return columns
