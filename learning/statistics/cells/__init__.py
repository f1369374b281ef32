"""What the analyses that tabulate share: sums over a cohort's groups, their withholding, and their noise."""
