"""Checked load on one host, through swaps, traps, churn and failing origins."""
