"""Reads TFLite models, and Circle models, whose schema extends TFLite's."""
