"""Questions about a model, with a folder for each. Nothing here knows a task by name."""
