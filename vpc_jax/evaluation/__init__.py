"""Embeds each set once, scores it with everything, and calibrates."""
