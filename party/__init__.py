"""What every party needs: keys and sealing, its database, requests and replies, and signed orders."""
