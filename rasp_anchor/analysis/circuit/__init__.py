"""Which edges does a model need? Nothing here knows of programs.

    ablation      the model with all but some edges at their mean, and how much of its behaviour is left
    pruning       for a small model: try to cut every edge
    attribution   for a large one: rank the edges by integrated gradients, and confirm the best by patching

`search` is the driver, and `records` is what it returns.
"""
