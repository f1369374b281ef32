"""A web page on the user's own machine, through which they use the Python client."""
