"""What a job may release, and the limits on jobs that use other people's tables."""
