"""The default search for models of binary and spin units without factors."""
