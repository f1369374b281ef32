"""How well a trained model predicts on a cohort, overall and by group."""
