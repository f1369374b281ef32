"""Least squares and logistic regression.

base.py            what both have in common, and their coefficients in the user's units
least_squares.py   a solve, refined on the residuals
logistic.py        the settings and the loss of logistic regression, and its descent on batches
newton.py          Newton's method for it: which steps to take, and when to stop
first_guess.py     where that method starts for two classes
newton_steps.py    one of its steps
separation.py      the search for separated classes
curvature.py       how much of the Hessian a step of that method uses
design.py          the columns' moments, and which columns are collinear
row_space.py       a table of more features than rows, reduced to as many columns as rows
algebra.py         linear systems in fixed point
findings.py        the errors and warnings that name columns
"""

from .base import Coefficients, Linear

__all__ = ["Coefficients", "Linear"]
