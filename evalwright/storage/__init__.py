"""The SQLite store: migrations and one repository per noun. The only place with SQL."""
