"""Signed orders, such as to remove a user or to revoke a grant: checking, delivering and recovering them."""
