"""Tables of data."""

from ebm.io.tables.files import DataTable, read_table, write_table

__all__ = ["DataTable", "read_table", "write_table"]
