"""Reading and encoding users' tables, and model files."""
