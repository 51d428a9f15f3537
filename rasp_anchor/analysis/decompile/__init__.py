"""From a trained model to the RASP program that it runs.

The search proposes programs from one sample of inputs, and the judge of `compare` tests them on another.

What the search sees:

    inputs          the two samples, with nothing in them of a task's program
    observation     what the model does on the first: its answers, the heads it needs, their activations

Its tools:

    columns         candidate variables, each with its values on that sample
    conditions      tests on a key and a query that a head's attention suggests; `membership` words them
    selectors       conjunctions of those that fit the attention
    encoding        how well activations encode a column
    formulas        a short function from columns to given values

Its stages:

    pool            the candidates so far, and their prices
    layers          candidates from each layer in turn
    search          programs that give the answers; `pooling` proposes an averaging head for two shifts
    source          a found program as Python; `program_file` makes a file of it
    trial           running that Python, and judging it

`decompilation` is the driver, and `records` is what it returns. `discovery` serves `compare --discover`.
"""
