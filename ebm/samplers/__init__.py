"""Samplers: settings, and a way to advance chains. The chains hold all state."""
