"""What each page shows. A page only reads, and its forms do the rest."""
