"""Federated training: the merge rules, their schedule, and training at one gateway."""
