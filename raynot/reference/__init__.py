"""Exact answers to transport problems. They share no formula with the solver."""

from raynot.reference.answer import Answer, Terms
from raynot.reference.gaussian import GaussianPlan, gaussian_weak

__all__ = ["Answer", "GaussianPlan", "Terms", "gaussian_weak"]
