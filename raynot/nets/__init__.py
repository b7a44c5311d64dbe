"""The networks that play the games."""
