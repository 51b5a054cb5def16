"""Knowing examples again, so that no model is scored on what it was trained on."""
