"""One job in one process: its networks, its loop and its folder. Needs neither Ray nor MLflow."""
