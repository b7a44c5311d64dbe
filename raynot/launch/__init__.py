"""Starts work and follows it: joins the loop, the run folder, MLflow and Ray."""
