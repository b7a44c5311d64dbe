"""Costs, games, the solver and the transport it leaves behind. Needs only torch."""
