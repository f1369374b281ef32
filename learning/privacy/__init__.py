"""What a job may release: differential privacy, and the limits on exact results from other people's rows."""
