"""RASP itself: building blocks, `.rasp` text, values, and evaluating a program without a model.

Turning a program into weights is the job of `compiler`.
"""
