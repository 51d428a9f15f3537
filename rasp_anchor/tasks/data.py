"""`task_data`: the way from a task of either kind to its examples."""

from functools import lru_cache
from typing import overload

from rasp_anchor.errors import unknown
from rasp_anchor.tasks.labelling import TaskData
from rasp_anchor.tasks.prompt_data import LENGTH, PromptData
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.sampled_data import SampledData
from rasp_anchor.tasks.splits import RANDOM, SplitFinder, is_own, parts_of
from rasp_anchor.tasks.task import Task

__all__ = ["TaskData", "task_data"]

# Surveying a sampler and drawing its test set take a moment, and every seed needs the same ones.
_sampled_data = lru_cache(maxsize=16)(SampledData)
_prompt_data = lru_cache(maxsize=16)(PromptData)


@overload
def task_data(task: PromptTask, split: str | None = None, find: SplitFinder | None = None) -> PromptData: ...
@overload
def task_data(task: Task, split: str | None = None, find: SplitFinder | None = None) -> SampledData: ...
def task_data(task: Task | PromptTask, split: str | None = None, find: SplitFinder | None = None) -> TaskData:
    """The data of `task` under a split: one of its own (by default the first), `random`, or `a+b`.

    `find` looks up any other name. For a name that a user typed, call `files.datasets.load_data`, which
    finds splits in the catalogue and in files.
    """
    if isinstance(task, PromptTask):
        if split not in (None, LENGTH):
            raise unknown("split", str(split), [LENGTH])
        return _prompt_data(task)
    name = split or next(iter(task.splits), RANDOM)
    all_own = all(is_own(task, part) for part in parts_of(task, name))
    return _sampled_data(task, name, None if all_own else find)
