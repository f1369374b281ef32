"""Turns a function of secret arrays into a circuit that each party can run."""
