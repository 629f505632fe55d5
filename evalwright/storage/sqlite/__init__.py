"""Using SQLite: connections, transactions and pieces of SQL. Nothing here opens the store."""
