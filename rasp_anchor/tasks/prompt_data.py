"""The data of a `PromptTask`: each example is a prompt, followed by the response that its program writes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Bools, Ints, Value, show
from rasp_anchor.tasks.examples import PAD, Examples, last_positions
from rasp_anchor.tasks.labelling import Side, TaskData, fingerprint_of
from rasp_anchor.tasks.outputs import failure, outputs_of, tokens_of
from rasp_anchor.tasks.prompts import END, SEPARATOR, Prompt, PromptTask

LENGTH = "length"  # a prompt task's only split: the test prompts are the larger ones
_HELD_OUT = 1000


class PromptData(TaskData):
    """The label at the `=` and at each token of the response is the next token, and at last the end token."""

    task: PromptTask

    def __init__(self, task: PromptTask) -> None:
        self.task = task
        self.split = LENGTH
        self.fingerprint = fingerprint_of(task)
        self.outputs = (*task.vocabulary.tokens, END)
        self.longest = task.prompt_of_size(task.train_size).length
        self.accuracy_rule = "exact match"
        self._outcomes = [(1.0, task.expr)]
        self._test_sets: dict[tuple[int, int], Examples] = {}

    def draw(self, rng: np.random.Generator, count: int, side: Side) -> Examples:
        if side == "train":
            return self.draw_sizes(rng, count, 1, self.task.train_size)
        return self.draw_sizes(rng, count, self.task.train_size + 1, self.task.test_size)

    def draw_any(self, rng: np.random.Generator, count: int) -> Examples:
        return self.draw(rng, count, "train")

    def draw_one(self, rng: np.random.Generator) -> Prompt:
        return self.task.sample(rng, 1, self.task.train_size)

    def examples_of(self, drawn: Sequence[Prompt]) -> Examples:
        return self.respond(drawn)

    def draw_sizes(self, rng: np.random.Generator, count: int, smallest: int, largest: int) -> Examples:
        """`count` examples with sizes between the bounds, inclusive."""
        return self.respond([self.task.sample(rng, smallest, largest) for _ in range(count)])

    def of_size(self, size: int, count: int = _HELD_OUT) -> Examples:
        """The examples of one size that every run is scored on."""
        if (size, count) not in self._test_sets:
            rng = np.random.default_rng([0, 2, size])
            self._test_sets[size, count] = self.draw_sizes(rng, count, size, size)
        return self._test_sets[size, count]

    @property
    def held_out(self) -> Examples:
        return self.of_size(self.task.test_size)

    @property
    def tests(self) -> Mapping[str, Examples]:
        return _TestSets(self, {"seen": self.task.train_size, "test": self.task.test_size})

    def respond(self, prompts: Sequence[Prompt]) -> Examples:
        """Run the program on each prompt, feeding its outputs back until it ends."""
        rows_by_shape = defaultdict(list)
        for row, prompt in enumerate(prompts):
            rows_by_shape[len(prompt.tokens), prompt.length].append(row)
        longest = max(prompt.length for prompt in prompts)
        tokens = np.full((len(prompts), longest), PAD, np.int32)
        labels = np.full_like(tokens, PAD)
        positions = np.zeros((len(prompts), len(self.task.position_ids), longest), np.int32)
        end = len(self.outputs) - 1

        for (given, length), listed in rows_by_shape.items():
            rows = np.array(listed)  # those that are still writing
            tokens[rows, :given] = self.task.vocabulary.indices([prompts[row].tokens for row in listed])
            positions[rows, :, :length] = [prompts[row].positions for row in listed]
            for known in range(given, length + 1):
                written = self._next(tokens[rows, :known], positions[rows, :, :known])
                labels[rows, known - 1] = written
                goes_on = written != end
                rows = rows[goes_on]
                if not len(rows):
                    break
                if known == length:
                    raise self._fault(
                        tokens[rows[0]], f"has not ended with {END!r} when the position IDs run out"
                    )
                tokens[rows, known] = written[goes_on]

        positions *= (tokens != PAD)[:, None]  # a response may end before its IDs do
        return Examples(self.task.vocabulary, self.outputs, tokens, labels, positions)

    def _scored(self, tokens: Ints, positions: Ints | None, *, strict: bool) -> tuple[Bools, Bools]:
        is_separator = tokens == self.task.vocabulary.index(SEPARATOR)
        in_response = (is_separator.cumsum(axis=1) > 0) & (tokens != PAD)
        return in_response, np.zeros(len(tokens), bool)

    def _next(self, tokens: Ints, positions: Ints) -> Ints:
        """The output at the end of equally long rows, as an index into `outputs`."""
        outputs = outputs_of(self.task, self.task.expr, tokens, positions, last_positions(tokens))
        if outputs.failed.any():
            raise failure("The program", self.task, self.task.expr, tokens, positions, outputs.failed)
        codes, values = self._after_outputs(outputs.values)
        written: Ints = codes[outputs.codes[:, -1]]
        is_stray = written >= len(self.outputs)
        if is_stray.any():
            row = is_stray.argmax()
            raise self._fault(
                tokens[row], f"gives {values[written[row]]!r}, which is neither in vocab nor {END!r},"
            )
        return written

    def _fault(self, row: Ints, what: str) -> RaspAnchorError:
        shown = " ".join(map(show, tokens_of(self.task, row)))
        return RaspAnchorError(f"The program {what} on the input {shown}. Fix the program or its `read`.")


class _TestSets(Mapping[str, Examples]):
    """Each is drawn when it is first read. Long prompts take minutes, which a dry run need not spend."""

    def __init__(self, data: PromptData, sizes: Mapping[str, int]) -> None:
        self._data = data
        self._sizes = sizes

    def __getitem__(self, name: str) -> Examples:
        return self._data.of_size(self._sizes[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)


def sample_inputs(
    task: PromptTask, rng: np.random.Generator, count: int
) -> tuple[list[list[Value]], list[PositionIds]]:
    """Inputs to check a compiled model on, with their IDs: one of the largest size, and the rest short."""
    short = min(task.max_size, task.test_size)
    prompts = [task.sample(rng, 1, short) for _ in range(count - 1)]
    prompts.append(task.sample(rng, task.max_size, task.max_size))
    examples = PromptData(task).respond(prompts)
    return examples.inputs(), examples.position_ids() or []
