"""Minesweeper with two position tables: a cell has its column's ID and its row's, in prompt and response."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tracr.rasp import rasp

import rasp_anchor as ra

from .coupled import DEEP, Layout, at_offset, parts, with_baselines

NONE = -1  # unlike None, a function gets to see it


def count_mines() -> Any:
    """Two heads find the next cell's IDs, and two more look at that cell and round it."""
    columns = ra.position_ids(0)
    rows = ra.position_ids(1)
    separator = rasp.Select(rasp.tokens, rasp.tokens, lambda key, _: key == "=")
    # The column ID of the "=", which is one before the first column.
    margin = rasp.Aggregate(separator, columns, default=NONE).named("margin")

    right = rasp.Aggregate(at_offset(columns, 1) & at_offset(rows, 0), columns, default=NONE).named("right")

    # With no cell to the right, the next one is the first of the row below.
    column = rasp.SequenceMap(lambda r, m: m + 1 if r == NONE else r, right, margin).named("next_column")
    row = rasp.SequenceMap(lambda r, here: here + (r == NONE), right, rows).named("next_row")

    def near(ids: Any, centre: Any) -> Any:
        return rasp.Select(ids, centre, lambda key, query: abs(key - query) <= 1)

    in_prompt = rasp.Select(margin, margin, lambda key, _: key == NONE)
    mined = rasp.Select(rasp.tokens, rasp.tokens, lambda key, _: key == "M")
    nearby = near(columns, column) & near(rows, row) & mined & in_prompt
    mines = rasp.SelectorWidth(ra.at_most(9, nearby)).named("mines_nearby")
    there = at_offset(columns, 0, column) & at_offset(rows, 0, row)
    cell = rasp.Aggregate(there, rasp.tokens, default="$").named("next_cell")
    return rasp.SequenceMap(lambda kind, count: count if kind == "E" else kind, cell, mines).named("revealed")


def _board(text: str) -> tuple[str, int]:
    """The cells row by row, and how many a row has."""
    expected = "rows of M (mine) and E (empty) with / between, such as MEE/EEM"
    if "/" not in text and "\n" in text:
        text = "/".join(text.splitlines())
    elif "/" not in text and any(len(word) > 1 for word in text.split()):
        text = "/".join(text.split())
    (board,) = parts("([ME]+(?:/[ME]+)*/?)", text.upper(), expected)
    if "/" not in board:  # as when the tokens are given one by one
        if math.isqrt(len(board)) ** 2 != len(board):
            raise ra.RaspAnchorError(f"{len(board)} cells do not make a square board. End each row with /.")
        return board, math.isqrt(len(board))
    rows = board.removesuffix("/").split("/")
    if len(set(map(len, rows))) > 1:
        raise ra.RaspAnchorError(f"The rows have {[len(row) for row in rows]} cells. Make them equally long.")
    return "".join(rows), len(rows[0])


def _read(text: str) -> Layout:
    cells, width = _board(text)
    columns = [1 + place % width for place in range(len(cells))]
    rows = [1 + place // width for place in range(len(cells))]
    return [*cells, "="], [[*ids, 0, *ids] for ids in (columns, rows)]


def _write(text: str, response: Sequence[Any]) -> str:
    cells = "".join(map(str, response))
    _, width = _board(text)
    return "/".join(cells[start : start + width] for start in range(0, len(cells), width))


def _random_board(rng: np.random.Generator, smallest: int, largest: int) -> str:
    shape = rng.integers(smallest, largest + 1, size=2)
    draws = rng.random(shape)
    mines = draws < rng.uniform(0.1, 0.25)  # each board has a density of its own
    return "".join("".join(row) + "/" for row in np.where(mines, "M", "E").tolist())


def _recipe(train_size: int) -> ra.Recipe:
    # Attention costs the fourth power of the side, so training for large boards starts on small ones.
    # Boards that are small already are learned better without that.
    growth = 0.5 if train_size >= 7 else 0.0
    return replace(
        DEEP,
        heads=3,
        width=64,
        head_width=32,
        mlp_width=96,
        steps=10_000,
        batch=16,
        samples=20_000,
        rate=3e-3,
        decay=0.0,
        growth=growth,
        even_starts=True,
    )


def minesweeper(max_size: int = 14, train_size: int = 4, test_size: int = 6) -> ra.PromptTask:
    task = ra.PromptTask(
        expr=count_mines(),
        description="Replaces each empty cell of a board with the number of mines round it",
        vocab=["M", "E", "=", *range(9)],
        read=_read,
        write=_write,
        sampler=_random_board,
        example=[*"MEEEEMEEE=", "M", 2, 1, 1, 2, "M", 0, 1, 1],
        layout="compact",
        max_size=max_size,
        train_size=train_size,
        test_size=test_size,
    )
    # The recipe comes second, so that the task has checked the size that it depends on.
    return replace(task, recipes=with_baselines(_recipe(task.train_size)))


CATALOGUE = {"minesweeper": minesweeper}
