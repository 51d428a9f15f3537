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
    """What `train` returns."""

    recipe: Recipe
    seed: int
    model: Model | None  # None for the baselines, which are not transformers, and after divergence
    weights: dict[str, Array]  # a baseline's too
    scores: dict[str, Score]  # by test set; empty after divergence
    curve: list[dict[str, float]]  # step, loss, accuracy, and NAME_accuracy for each test set
    checkpoints: dict[int, Model]
    diverged: int | None  # the step at which the loss blew up
    seconds: float  # of CPU
    trend: Trend | None = None  # of a run that has a test set and did not diverge
    tried: Sequence[Attempt] = ()  # if the recipe was chosen for it

    @property
    def test_accuracy(self) -> float | None:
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
