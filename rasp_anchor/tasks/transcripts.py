"""`sample_inputs` lives in `prompt_data`."""

from rasp_anchor.tasks.prompt_data import sample_inputs

__all__ = ["sample_inputs"]
