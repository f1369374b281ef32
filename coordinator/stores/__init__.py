"""The coordinator's database. Each store owns its tables."""
