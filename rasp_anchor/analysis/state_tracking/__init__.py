"""How does a model carry a running state through its layers?"""
