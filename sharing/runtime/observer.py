"""Lets a test watch one party's engine without reaching inside it."""


class Observer:
    """Is told what an engine does. This one, which services use, ignores it all."""
