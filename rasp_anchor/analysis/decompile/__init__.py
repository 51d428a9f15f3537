"""From a trained model to the RASP program that it runs.

The search proposes programs from one sample of inputs, and the judge of `compare` tests them on another.

    inputs          the two samples, with nothing in them of a task's program
    observation     what the model does on the first: its answers, the heads it needs, their activations
    columns         candidate variables, each with its values on that sample
    conditions      tests on a key and a query that a head's attention suggests
    selectors       conjunctions of those that fit the attention
    encoding        how well activations encode a column
    formulas        a short function from columns to given values
    search          the layers in order, and then the answer
    source          a found program as Python
    trial           running that Python, and judging it

`decompilation` is the driver, and `records` is what it returns.
"""
