"""`Lab`: where a study's networks are trained and kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.origin import Expr
from rasp_anchor.model.model import Model
from rasp_anchor.studies.plan import Plan, Scale, Setup, Trainable
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.training.dispatch import Finished, Order, Workers, train_all
from rasp_anchor.training.progress import progress_bar
from rasp_anchor.training.resume import Snapshot, load_snapshot, save_snapshot
from rasp_anchor.training.run import Run
from rasp_anchor.training.trainer import Training


@dataclass(frozen=True)
class _Request:
    setup: Setup
    seed: int
    start: Model | None = None


@dataclass
class Lab:
    """Each run's state is kept under a hash of its settings, so that no run is done twice."""

    folder: Path
    seeds: Sequence[int]
    scale: Scale = field(default_factory=Scale)
    workers: Workers = field(default_factory=Workers)
    force: bool = False  # train a run again if its saved state is damaged
    runs: dict[Any, list[Run]] = field(default_factory=dict)  # of the study's plan, by its keys
    log: list[dict[str, Any]] = field(default_factory=list)  # of the runs so far
    pictures: dict[str, bytes] = field(default_factory=dict)  # by file name, to be written with the report

    @property
    def small(self) -> bool:
        return self.scale.small

    def train_plan(self, plan: Plan) -> dict[Any, list[Run]]:
        """A run of each setup for each seed. Where pre-training diverges, that run stands in its place."""
        cells = [(key, seed) for key in plan for seed in self.seeds]
        pretraining = {}
        for key, seed in cells:
            if first_setup := plan[key].pretraining:
                pretraining[key, seed] = _Request(first_setup(seed), seed)
        runs = self._train_all(pretraining, "pre-training")

        requests = {}
        for key, seed in cells:
            pretrained = runs.get((key, seed))
            if pretrained is None or pretrained.model:
                requests[key, seed] = _Request(plan[key], seed, pretrained.model if pretrained else None)
        runs |= self._train_all(requests, "training")
        return {key: [runs[key, seed] for seed in self.seeds] for key in plan}

    def train(
        self, task: Trainable, recipe: Recipe | str | None, seed: int, *, follow: Expr | None = None
    ) -> Run:
        """One run in this process, for a study that cannot list it beforehand."""
        training = Training(task, recipe, seed, follow=follow)
        self._saved_state(training)
        run = training.run(self._state_file(training), f"{training.data.name}, seed {seed}")
        self._note(run, training)
        return run

    def _train_all(self, requests: Mapping[Any, _Request], label: str) -> dict[Any, Run]:
        trainings = {key: one.setup.training(one.seed, one.start) for key, one in requests.items()}
        runs: dict[str, Run] = {}  # by hash, since two setups may come to the same run
        orders: dict[str, Order] = {}
        names = []
        for key, training in trainings.items():
            if training.key in runs or training.key in orders:
                continue
            state_file = self._state_file(training)
            saved = self._saved_state(training)
            if saved and (saved.step == training.recipe.steps or not saved.is_finite):
                runs[training.key] = training.run(state_file)
                continue
            request = requests[key]
            remake = request.setup.remaker(request.seed, request.start)
            orders[training.key] = Order(remake, training.settings, state_file)
            names.append(f"{training.data.name}, seed {training.seed}")

        waiting = list(orders)
        with progress_bar(label if waiting else None, len(runs) + len(waiting)) as show:

            def keep(place: int, finished: Finished) -> None:
                order = orders[waiting[place]]
                save_snapshot(order.state, finished.state, order.settings)  # a worker may not see this disk
                runs[waiting[place]] = finished.run
                show(len(runs), "")

            show(len(runs), "")
            train_all(list(orders.values()), self.workers, keep, names)
        for training in {training.key: training for training in trainings.values()}.values():
            self._note(runs[training.key], training)
        return {key: runs[training.key] for key, training in trainings.items()}

    def _state_file(self, training: Training) -> Path:
        """A worker saves its state only if it can see the folder, so that is made now."""
        folder = self.folder.resolve() / "runs"
        folder.mkdir(exist_ok=True)
        return folder / f"{training.key}.state"

    def _saved_state(self, training: Training) -> Snapshot | None:
        file = self._state_file(training)
        if not file.exists():
            return None
        try:
            return load_snapshot(file, training.settings, "Add --force to train that run again")
        except RaspAnchorError:
            if not self.force:
                raise
            file.unlink()
            return None

    def _note(self, run: Run, training: Training) -> None:
        self.log.append({**run.record(), "settings": training.settings})
