"""Fused attention, whose scores never reach memory. `choose` says which template takes which."""
