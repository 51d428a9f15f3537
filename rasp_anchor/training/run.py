"""`Run`: a trained network, with its scores and its curve."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rasp_anchor.model.architecture import Array
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.scoring import Score
from rasp_anchor.training.trend import Trend


@dataclass(frozen=True)
class Attempt:
    """A recipe of the ladder that was tried."""

    recipe: str  # its name
    base: str  # `--recipe` and `--set` repeat it with these two
    changes: dict[str, Any]
    validation_accuracy: float
    chosen: bool


@dataclass(frozen=True, eq=False)
class Run:
    """What `train` returns.

    Attributes:
        recipe: The recipe that was trained.
        seed: The seed of its first weights and its data.
        model: The network. It is None for the baselines, which are not transformers, and after divergence.
        weights: Its arrays by name, which a baseline has too.
        scores: For each test set, its `accuracy`, `loss` and `distance`. It is empty after divergence.
        curve: Points during training, each with `step`, `loss`, `accuracy`, and `NAME_accuracy` for each
            test set.
        checkpoints: The models that were kept, by step.
        diverged: The step at which the loss blew up, or None.
        seconds: The CPU time.
        trend: Where the accuracy was heading, if the run has a test set and did not diverge.
        tried: The recipes that were tried, if one was chosen for the task.

    Examples:
        >>> run = ra.train(ra.load_program("identity"), ra.Recipe(steps=20), checkpoints=[0, 10])
        >>> sorted(run.checkpoints), run.curve[-1]["step"], run.test_accuracy < 0.5
        ([0, 10], 20, True)
    """

    recipe: Recipe
    seed: int
    model: Model | None
    weights: dict[str, Array]
    scores: dict[str, Score]
    curve: list[dict[str, float]]
    checkpoints: dict[int, Model]
    diverged: int | None
    seconds: float
    trend: Trend | None = None
    tried: Sequence[Attempt] = ()

    @property
    def test_accuracy(self) -> float | None:
        """The accuracy on held-out inputs, or None if there is no such score."""
        return self.scores["test"].accuracy if "test" in self.scores else None

    def record(self) -> dict[str, Any]:
        """The run as JSON, without its weights."""
        record = {
            "seed": self.seed,
            "status": "finished" if self.diverged is None else "diverged",
            "diverged_at": self.diverged,
            "test_accuracy": self.test_accuracy,
            "scores": {name: asdict(result) for name, result in self.scores.items()},
            "parameters": sum(array.size for array in self.weights.values()),
            "seconds": round(self.seconds, 2),
            "curve": self.curve,
            "trend": self.trend,
        }
        if self.model and "follows" in self.model.info:
            record["follows"] = self.model.info["follows"]
        return record
