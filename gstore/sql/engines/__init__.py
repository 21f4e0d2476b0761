"""SQLite and PostgreSQL: connections, locks, and what each one's errors mean."""
