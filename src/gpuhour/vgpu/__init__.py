"""Elastic shares of one card: a guaranteed part, and the idle rest lent out. Internal."""
