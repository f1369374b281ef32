"""The bus, keys and sealing."""
