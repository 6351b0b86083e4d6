"""Files: saved models, the field's problem formats, and tables of data."""
