"""Tables, whether CSV, Parquet or JSON Lines, in their long, wide and continuous shapes."""

from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.tables.detection import find_roles
from tcn_model.data.tables.long import read_long
from tcn_model.data.tables.table import Table
from tcn_model.data.tables.wide import read_wide


def read_table(table: Table, guide: Guide) -> Dataset:
    roles = find_roles(table, guide)
    return (read_wide if roles.wide else read_long)(table, roles, guide)
