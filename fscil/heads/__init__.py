"""Classifiers that are fitted in closed form on feature vectors, and their calibration."""
