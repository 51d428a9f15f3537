"""Which program does a model run?"""
