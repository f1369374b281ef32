"""Gradient-boosted trees. They are symmetric: all nodes of one level ask the same question.

learner.py    the settings, the limits and prediction
binning.py    the thresholds that a split may have
growing.py    one tree
boosting.py   the gradients, and the loop over the trees
effects.py    what a trained model says about the columns

`privacy/mechanisms/boosting.py` has the private form.
"""

from .learner import Trees

__all__ = ["Trees"]
