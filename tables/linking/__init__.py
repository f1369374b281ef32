"""Joins on the side of the users: keys, the names of joined columns, and one encoding for all sides."""
