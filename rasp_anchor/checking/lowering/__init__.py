"""Translation validation: checking, for one program, that the front end's graph computes it.

The front end supplies the graph and a certificate. This package trusts neither, and shares no code with it.
It calls the program's own functions. `program.py` is the place to start.
"""
