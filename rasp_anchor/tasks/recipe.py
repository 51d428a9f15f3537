"""`Recipe`: a network's shape and how it is trained."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from numbers import Real
from typing import Any, Literal, Protocol, get_args, get_origin

from rasp_anchor.errors import RaspAnchorError, unknown

_MAY_BE_ZERO = {
    "mlp_width",
    "decay",
    "warmup",
    "cooldown",
    "final_rate",
    "embedding_scale",
    "gamma",
    "first_rate",
    "growth",
    "validation",
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A network's shape, its first weights, and how it is trained. The defaults are the recipe `standard`.

    Args:
        network: `transformer`, or a baseline: `lstm`, `mlp`, or `bare` (attention layers and nothing else).
        layers: How many blocks there are.
        heads: Attention heads in each block.
        width: Of the residual stream.
        head_width: Of one head. None divides the width among the heads.
        mlp_width: Hidden units in each block's MLP. 0 leaves attention only.
        activation: Of the MLP: `relu`, `gelu` or the gated `geglu`.
        norm: `layer`, `rms` or `none`.
        norm_first: Normalise each sublayer's input, and the final stream. Otherwise, each residual sum.
        biases: Whether attention and the MLPs have them.
        learned_positions: Whether there is a table of position embeddings.
        coupled_positions: For a prompt task, use its own position IDs. Otherwise, count from a random start.
        rotary: Rotate queries and keys by position.
        bos: Put a start token before every input, as compiled models do.
        embedding_scale: The standard deviation of the first token and position rows.
        orthogonal_embeddings: Start those rows mutually orthogonal, as far as the width allows.
        weight_scale: The standard deviation of the other matrices. None is uniform on ±1/sqrt(fan-in).
        gamma: Replaces both scales with fan-in ** -gamma.
        optimizer: `adamw`, or `muon`, which takes the blocks' matrices and leaves the rest to AdamW.
        steps: How many batches are trained on.
        batch: Examples in each.
        samples: The size of a fixed training set. None draws fresh data every step.
        curriculum: With several scored positions, learn each input only up to its first mistake.
        rate: The peak learning rate.
        warmup: The steps over which the rate climbs to that.
        cooldown: The share of the steps, at the end, over which the rate falls.
        final_rate: Where it falls to.
        decay: Weight decay.
        decay_norms: Whether the decay shrinks the norms' gains too.
        beta2: Adam's decay of the second moment.
        clip: The largest gradient norm.
        shared_positions: A task's two kinds of position ID use one table.
        tied_layers: All blocks have the same weights.
        even_starts: For a prompt task, draw an example's first position ID anew at each use, and so that
            the ends of the table are trained as often as its middle.
        growth: The share of the steps, at the start, that use shorter inputs: a quarter of the training
            size, and then half.
        first_rate: Where the warm-up starts.
        cosine: The rate falls along half a cosine, and not in a line.
        validation: The share of the training side's inputs that are set aside, and scored as `validation`.

    Examples:
        >>> from dataclasses import replace
        >>> deep = ra.Recipe(layers=4, heads=2, steps=3000)
        >>> replace(deep, width=64).d_head
        32

    Note:
        A task may have its own recipe under the name `standard`, so `ra.Recipe()` and `"standard"` can
        differ. Two recipes that reach the same accuracy may lead to different algorithms.
    """

    network: Literal["transformer", "bare", "mlp", "lstm"] = "transformer"
    layers: int = 2
    heads: int = 1
    width: int = 32
    head_width: int | None = None
    mlp_width: int = 64
    activation: Literal["relu", "gelu", "geglu"] = "relu"
    norm: Literal["layer", "rms", "none"] = "layer"
    norm_first: bool = False
    biases: bool = False
    learned_positions: bool = True
    coupled_positions: bool = True
    rotary: bool = False
    bos: bool = True

    embedding_scale: float = 1.0
    orthogonal_embeddings: bool = False
    weight_scale: float | None = None
    gamma: float | None = None

    optimizer: Literal["adamw", "muon"] = "adamw"
    steps: int = 1000
    batch: int = 64
    samples: int | None = None
    curriculum: bool = False
    rate: float = 1e-2
    warmup: int = 50
    cooldown: float = 0.3
    final_rate: float = 0.0
    decay: float = 0.01
    decay_norms: bool = True
    beta2: float = 0.98
    clip: float = 1.0

    shared_positions: bool = False
    tied_layers: bool = False
    even_starts: bool = False
    growth: float = 0.0
    first_rate: float = 0.0
    cosine: bool = False
    validation: float = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):
            plain = _checked(field.name, field.type, getattr(self, field.name))
            object.__setattr__(self, field.name, plain)
        if conflict := self._conflict():
            raise RaspAnchorError(f"In the recipe, {conflict}.")

    def _conflict(self) -> str | None:
        attends = self.network in ("transformer", "bare")
        if self.cooldown > 1:
            return "cooldown is a share of the steps, so it must be at most 1"
        if self.growth >= 1:
            return "growth is the share of the steps that use shorter inputs, so it must be below 1"
        if self.validation > 0.5:
            return "validation is the share of the inputs that are not trained on, so keep it to 0.5"
        if self.tied_layers and self.network != "transformer":
            return "tied_layers is for a transformer; leave it out for a baseline"
        if self.beta2 >= 1:
            return "beta2 must be below 1"
        if self.gamma is not None and self.weight_scale is not None:
            return "gamma and weight_scale both set the initial weights; keep one"
        if attends and self.head_width is None and self.width % self.heads:
            return f"{self.heads} heads do not divide the width {self.width}; change one, or set head_width"
        if attends and self.rotary and self.d_head % 2:
            return "rotary positions need an even head width"
        if self.network == "mlp" and not self.mlp_width:
            return "the MLP baseline needs an mlp_width above 0"
        return None

    @property
    def d_head(self) -> int:
        """The width of one head."""
        return self.head_width or self.width // self.heads

    def changed(self, settings: Mapping[str, Any]) -> "Recipe":
        """Like `dataclasses.replace`, for settings that a user typed."""
        names = [field.name for field in fields(self)]
        for name in settings:
            if name not in names:
                raise unknown("recipe setting", name, names)
        return replace(self, **settings)


def with_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Settings from a file, which lacks those that were added to `Recipe` after it was written."""
    return asdict(Recipe()) | dict(stored)


def _checked(name: str, kind: Any, value: Any) -> Any:
    """`value` as the plain type of its field, so that equal recipes are saved alike."""
    allowed = get_args(kind) or (kind,)
    if get_origin(kind) is Literal:
        if value not in allowed:
            raise unknown(f"{name} in the recipe:", str(value), allowed)
        return value
    if type(None) in allowed and value in (None, "none"):  # TOML has no other way to say None
        return None
    if bool in allowed:
        if not isinstance(value, bool):
            raise RaspAnchorError(f"In the recipe, {name} must be true or false, not {value!r}.")
        return value
    return _number(name, value, whole=float not in allowed)


def _number(name: str, value: Any, whole: bool) -> float:
    may_be_zero = name in _MAY_BE_ZERO
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        number: Any = value
        in_range = number >= 0 if may_be_zero else number > 0
        if in_range and not whole:
            return float(number)
        if in_range and number == int(number):
            return int(number)
    noun = "a whole number" if whole else "a number"
    bound = "0 or more" if may_be_zero else "above 0"
    raise RaspAnchorError(f"In the recipe, {name} must be {noun}, {bound}, not {value!r}.")


def recipe_name(name: str, recipe: Recipe, changes: Mapping[str, Any]) -> str:
    """What to call `recipe.changed(changes)`, if `recipe` has this name."""
    changed = recipe.changed(changes)
    differing = [setting for setting in changes if getattr(changed, setting) != getattr(recipe, setting)]
    listed = ", ".join(f"{setting}={getattr(changed, setting)}" for setting in differing)
    return f"{name} ({listed})" if listed else name


_WIDE = Recipe(
    heads=2,
    width=64,
    mlp_width=128,
    norm_first=True,
    embedding_scale=0.3,
    optimizer="muon",
    rate=5e-3,
    decay=0.1,
    steps=2000,
)
RECIPES: Mapping[str, Recipe] = {
    "standard": Recipe(),
    "wide": _WIDE,
    "long": replace(_WIDE, heads=4, rotary=True, steps=6000),
    "small-embedding": Recipe(rate=3e-3, embedding_scale=0.02, decay=0.2),
    # The network and peak rate of Zhang et al. (2024), for far fewer steps.
    "paper": Recipe(
        layers=4,
        heads=4,
        width=400,
        head_width=64,
        mlp_width=1200,
        steps=400,
        batch=50,
        samples=1000,
        rate=2e-4,
        final_rate=2e-5,
        beta2=0.999,
    ),
    "mlp": Recipe(network="mlp", width=64, mlp_width=128, norm_first=True, steps=8000, rate=3e-3, decay=0.1),
    "lstm": Recipe(network="lstm", layers=1, width=48),
}


class HasRecipes(Protocol):
    @property
    def recipes(self) -> Mapping[str, Recipe]: ...


def recipes_of(task: HasRecipes) -> dict[str, Recipe]:
    """The task's own recipes, then those that every task has. The first is the default."""
    shared = {name: recipe for name, recipe in RECIPES.items() if name not in task.recipes}
    return {**task.recipes, **shared}


def find_recipe(task: HasRecipes, name: str | None = None, /, **overrides: Any) -> Recipe:
    recipes = recipes_of(task)
    if name is None:
        name = next(iter(recipes))
    if name not in recipes:
        raise unknown("recipe", name, recipes)
    return recipes[name].changed(overrides)
