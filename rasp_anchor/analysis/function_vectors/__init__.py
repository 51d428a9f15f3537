"""Which heads carry a task that a prompt demonstrates?"""
