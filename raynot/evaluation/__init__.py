"""How good a transport is, judged on rows that it has not seen."""
