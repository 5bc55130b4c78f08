"""Prefect flows. They schedule and report; the log in the store is the only record of what is done."""
