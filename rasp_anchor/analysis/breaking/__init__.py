"""Where does a model stop following a program?

counterexamples   among the task's own inputs
beyond            on inputs that the task never draws: longer ones, a second anchor, unseen tokens
"""
