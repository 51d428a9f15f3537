"""Rebuild the ready models: `make compiled`."""

from collections.abc import Iterator
from pathlib import Path

from rasp_anchor.files.catalogue import catalogue, compile_program
from rasp_anchor.model.model import Model

FOLDER = Path(__file__).parent
MOST_PARAMETERS = 150_000  # of one model; it keeps the folder under 10 MB


def ready_models() -> Iterator[tuple[str, Model]]:
    """Each program in its own layout if that is small enough, else compact, else not at all."""
    for name in catalogue():
        for layout in None, "compact":
            model, program = compile_program(name, {}, layout=layout)
            if model.parameters <= MOST_PARAMETERS:
                yield f"{name}.safetensors", model
            if model.parameters <= MOST_PARAMETERS or program.layout == "compact":
                break


def main() -> None:
    models = dict(ready_models())
    for name, model in models.items():
        model.save(FOLDER / name)
        print(f"{name}: {model}")
    for path in FOLDER.glob("*.safetensors"):
        if path.name not in models:
            path.unlink()


if __name__ == "__main__":
    main()
