"""Analyses of the time until an event: Kaplan-Meier curves, the log-rank test, and Cox regression."""
