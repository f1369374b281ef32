"""The servers that hold shares and compute on them."""
