"""The default network, of ReLU units.

network.py         the model, its defaults and its step
normalised.py      the optimiser
shrinkage.py       the penalty that keeps it from fitting noise
outliers.py        what keeps a far row from spoiling it
rough_softmax.py   the cheap softmax that it trains with
staircase.py       rough functions of a number of any size
"""

from .network import ReluNetwork

__all__ = ["ReluNetwork"]
