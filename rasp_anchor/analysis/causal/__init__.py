"""Which program does a model run? Causal abstraction, with a RASP program as the abstract model.

What depends on the task alone is prepared once:

    hypothesis     a program's variables, and running it with some of them changed
    exercised      which of its defaults, ties and table cells the task's inputs reach
    needs          which values of a variable its later steps treat alike
    pairs          pairs of inputs that differ little
    patches        the interchange interventions that test a variable, with the program's predictions
    experiment     the samples, the hypotheses and their patches

Each model then meets them:

    given          a user's own models and checkpoints, in the task's tokens
    interchange    applying patches to sites, and searching for the heads that follow them
    featurisers    the forms in which a site may hold a variable, `codes` first; `codebook` tests them
    alignment      where the model holds each variable of one program
    failures       what the patches that it does not follow have in common
    completeness   whether the model needs anything else
    ties           telling apart programs that both hold
    judge          from that evidence to a verdict, which `wording` puts in words, and `advice` follows up
    survey         for a report: the model's circuit, and where it breaks

`comparison` is the driver, and `records` is what it returns.
"""
