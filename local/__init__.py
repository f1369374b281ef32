"""Setting up, serving and backing up parties, and the embedded default."""
