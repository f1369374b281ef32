"""Least squares and logistic regression.

base.py            what both have in common, and their coefficients in the user's units
least_squares.py   a solve, refined on the residuals
logistic.py        the settings and the loss of logistic regression, and its descent on batches
newton.py          Newton's method for it, and the search for separation
curvature.py       how much of the Hessian a step of that method uses
design.py          the columns' moments, and which columns are collinear
algebra.py         linear systems in fixed point
findings.py        the errors and warnings that name columns
"""

from .base import Coefficients, Linear

__all__ = ["Coefficients", "Linear"]
