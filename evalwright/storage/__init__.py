"""The SQLite store, and the only place with SQL.

`database` opens the store and gives transactions, and `migrations` has its tables. Most other modules read and write
one kind of thing, through functions that take a transaction. `queries` has the reads that feed lists and analysis, and
`copies` has backups and long writes. Before writing a query, read `fragments` for the conventions and `held_out` for
what must not be shown.
"""
