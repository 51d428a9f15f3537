"""`compare`: train or take models, and say which of a task's programs each one follows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from importlib.metadata import version
from numbers import Integral

from rasp_anchor.analysis.causal.bench import Bench
from rasp_anchor.analysis.causal.judge import judge
from rasp_anchor.analysis.causal.patching import Terms
from rasp_anchor.analysis.causal.records import THRESHOLDS, Comparison, Judgement
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import load_task
from rasp_anchor.interop.pretrained import tokenizer_of
from rasp_anchor.language.values import Vocabulary, show
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout
from rasp_anchor.tasks.recipe import Recipe, find_recipe, recipes_of
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.trainer import train

_SEEDS = 5
_CHECKPOINTS = 12
_bench = lru_cache(maxsize=2)(Bench)  # so that judging one model after another is quick


def compare(
    task: Task | str,
    models: Model | Mapping[str, Model] | None = None,
    *,
    recipes: str | Recipe | Sequence[str] | Mapping[str, Recipe] | None = None,
    seeds: int | Iterable[int] | None = None,
    split: str | None = None,
    progress: bool = False,
) -> Comparison:
    """Give a verdict on each of `models`, or else on a model trained with each recipe and seed.

    The default is the task's own recipes, and seeds 0 to 4.
    """
    task = load_task(task) if isinstance(task, str) else task
    if not isinstance(task, Task):
        raise RaspAnchorError(
            f"Cannot compare on a {type(task).__name__}. Give an ra.Task, or a task's name."
        )
    if models is None:
        chosen, numbers = choose_recipes(task, recipes), _seeds(seeds)
        bench = _bench(task, split)
        runs = [_trained(bench, name, chosen[name], seed, progress) for name in chosen for seed in numbers]
    else:
        if recipes is not None or seeds is not None:
            raise RaspAnchorError("A given model is already trained. Leave out the recipes and the seeds.")
        given, chosen, bench = _models(models), {}, _bench(task, split)
        runs = [_given(bench, name, model) for name, model in given.items()]
    return Comparison(
        task=bench.name,
        description=task.description,
        split=bench.data.split,
        runs=runs,
        hypotheses=[bench.describe(case) for case in bench.cases],
        example=bench.terms.tokens(bench.example),
        answer=bench.terms.label(bench.cases[0].hypothesis.answers(bench.example[None])[0]),
        thresholds=THRESHOLDS,
        recipes={name: asdict(recipe) for name, recipe in chosen.items()},
        versions={package: version(package) for package in ("rasp-anchor", "jax", "numpy")},
    )


def choose_recipes(
    task: Task, recipes: str | Recipe | Sequence[str] | Mapping[str, Recipe] | None
) -> dict[str, Recipe]:
    if isinstance(recipes, Recipe):
        recipes = {"custom": recipes}
    if recipes is None:
        recipes = [name for name, own in task.recipes.items() if own.network == "transformer"] or ["standard"]
    if not isinstance(recipes, Mapping):
        names = [recipes] if isinstance(recipes, str) else recipes
        recipes = {name: find_recipe(task, name) if isinstance(name, str) else name for name in names}
    if not recipes or not all(isinstance(n, str) and isinstance(r, Recipe) for n, r in recipes.items()):
        raise RaspAnchorError('Give `recipes` as names, or as a dict: {"wide": ra.Recipe(width=64)}.')
    for name, recipe in recipes.items():
        if recipe.network != "transformer":
            raise RaspAnchorError(
                f"The recipe {name!r} trains an {recipe.network.upper()}, which has no heads to compare. "
                "Use `train` for its accuracy."
            )
    return dict(recipes)


def _seeds(seeds: int | Iterable[int] | None) -> list[int]:
    chosen = _SEEDS if seeds is None else seeds
    numbers = (
        list(chosen) if isinstance(chosen, Iterable) else range(chosen) if isinstance(chosen, int) else []
    )
    if not numbers or not all(isinstance(seed, Integral) and seed >= 0 for seed in numbers):
        raise RaspAnchorError(f"seeds is {seeds!r}. Give how many to train, 1 or more.")
    return list(dict.fromkeys(map(int, numbers)))


def _models(models: Model | Mapping[str, Model]) -> Mapping[str, Model]:
    given = {"the model": models} if isinstance(models, Model) else models
    if not isinstance(given, Mapping) or not given or not all(isinstance(m, Model) for m in given.values()):
        raise RaspAnchorError(
            "Give a model, such as ra.load(path) or run.model, or a dict of models by name."
        )
    return given


def _trained(bench: Bench, name: str, recipe: Recipe, seed: int, progress: bool) -> Judgement:
    # Heads form early, so the checkpoints crowd towards the start.
    steps = {round(recipe.steps * (point / _CHECKPOINTS) ** 2) for point in range(_CHECKPOINTS + 1)}
    label = f"{name}, seed {seed}" if progress else None
    run = train(bench.task, recipe, seed, split=bench.data.split, checkpoints=steps, progress=label)
    if run.model is None:
        reason = f"Training diverged at step {run.diverged}. Lower the rate."
        judgement = Judgement(test_accuracy=None, verdict="not-learned", reason=reason)
    else:
        judgement = judge(bench, run.model, run.checkpoints)
    return replace(judgement, recipe=name, seed=seed, curve=[] if run.model is None else run.curve)


def _given(bench: Bench, name: str, model: Model) -> Judgement:
    known = recipes_of(bench.task).items()
    recipe = next((label for label, own in known if asdict(own) == model.info.get("recipe")), None)
    model = _respelt(model, bench.terms) if tokenizer_of(model) else model
    return replace(judge(bench, model), model=name, recipe=recipe, seed=model.info.get("seed"))


def _respelt(model: Model, terms: Terms) -> Model:
    """A checkpoint's tokens are text. Give it those of the task that they spell, and BOS if `export` did."""
    spelt = {show(value): value for value in (*terms.labels, *terms.vocabulary.tokens)}
    values = tuple(spelt.get(piece, piece) for piece in model.vocab)
    bos = model.vocab[0] == "<bos>"
    architecture = replace(model.architecture, bos=bos, max_len=model.max_len - bos)
    return Model(model.weights, architecture, Vocabulary(values[bos:]), Readout(values), info=model.info)
