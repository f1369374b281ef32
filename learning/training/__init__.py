"""The training loop that all learners share: folds, steps, scores, early stopping and swarms."""
