"""An owner's say over their secret tables: reading and approving one job, and standing grants."""
