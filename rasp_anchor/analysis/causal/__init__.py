"""Which program does a model run? Causal abstraction, with a RASP program as the abstract model.

What depends on the task alone is prepared once:

    samples        separate inputs for fitting, choosing and scoring
    variables      a program as a causal model: its variables, and its steps of attention
    hypothesis     running that program with some of its variables changed
    dependence     whether some values settle another, since a variable counts up to relabelling
    exercised      which of its defaults, ties and table cells the task's inputs reach
    needs          which values of a variable its later steps treat alike
    pairs          pairs of inputs that differ little
    patches        the interchange interventions that test a variable, with the program's predictions
    experiment     the samples, the hypotheses and their patches
    description    a hypothesis as a record, for the report

Each model then meets them:

    trained        the models that a comparison trains, and keeps
    given          a user's own models and checkpoints, in the task's tokens
    interchange    applying patches to sites, and searching for the heads that follow them
    featurisers    the forms in which a site may hold a variable, `codes` first; `codebook` tests them
    subspace       a learned subspace, for a variable that its codes do not change
    patterns       how alike a learned head and a compiled one look
    alignment      where the model holds each variable of one program
    failures       what the patches that it does not follow have in common
    completeness   whether the model needs anything else
    ties           telling apart programs that both hold
    judge          from that evidence to a verdict, which `wording` puts in words, and `advice` follows up

A report adds these, which have no bearing on the verdict:

    formation      when in training the heads took up their work
    patching_map   the effect of each head at each position, which needs no program
    survey         the model's circuit, and where it breaks

`comparison` is the driver, and `records` is what it returns.
"""
