"""The experiments of the three papers that warifu implements: on HPSO, on fuzzy modelling and on InFeMo."""
