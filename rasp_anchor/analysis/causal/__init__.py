"""Which program does a model run? Causal abstraction, with a RASP program as the abstract model.

What depends on the task alone is prepared once:

    hypothesis     a program's variables, and running it with some of them changed
    pairs          pairs of inputs that differ little
    patches        the interchange interventions that test a variable, with the program's predictions
    experiment     the samples, the hypotheses and their patches

Each model then meets them:

    given          a user's own models and checkpoints, in the task's tokens
    answers        a model's logits as the task's labels
    interchange    applying patches to sites, and searching for the heads that follow them
    codes          how a site encodes a variable: to read it, and to change it where no pair exists
    alignment      where the model holds each variable of one program
    completeness   whether the model needs anything else
    ties           telling apart programs that both hold
    judge          from that evidence to a verdict, which `wording` puts in words

`comparison` is the driver, and `records` is what it returns.
"""
