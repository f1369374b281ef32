"""The differentially private forms of the learners. docs/privacy.md gives the guarantee, and why they meet it.

rows.py        the rows, brought within known bounds, and sums over them that one person can move only so far
clipping.py    the factors that limit each row's contribution
descent.py     noisy gradient descent, for the network and the linear models
lloyd.py       noisy steps of k-means
scores.py      the metrics, from noisy counts
"""
