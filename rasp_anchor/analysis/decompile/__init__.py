"""From a model to the RASP program that it runs. `decompilation` is the driver, and reads as this list:

    prune      which heads the answers need, and what each of them reads
    naming     what each head and MLP writes, in layer order: candidate variables
    fitting    programs that give the answers from those variables
    refining   inputs and tests that a program fails go back into the search
    source     a program as Python; `program_file` makes a file of it

A program is searched for on one sample of inputs. `trial` tests it on another, with the judge of `compare`.

The stages share these tools:

    costs        what makes one program shorter than another
    columns      a program as a tree of variables, each with its values on the search's inputs
    variables    the candidates so far, and how far the model speaks for each
    conditions   tests on a key and a query that a head's attention suggests; `membership` words them
    selectors    conjunctions of those that fit the attention
    head_forms   the variables that a head could write
    encoding     how well activations encode a variable
    formulas     a short function from variables to given values, made of `terms`
    features     the functions of one or two variables that can be written as a formula

`summary` makes the result that the driver returns, as `records`. `discovery` serves `compare --discover`.
"""
