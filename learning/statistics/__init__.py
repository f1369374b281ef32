"""The analyses of a study, and the cohorts that they run on."""
