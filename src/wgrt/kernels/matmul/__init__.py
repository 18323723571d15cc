"""Matrix products, and so convolutions. `choose` says which template takes which."""
