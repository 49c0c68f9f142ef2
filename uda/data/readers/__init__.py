"""From folders, tables and torch datasets to domains."""
