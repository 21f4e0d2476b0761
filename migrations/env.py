"""Alembic's entry point. gstore.sql.migrate runs it inside a write transaction that it has already begun."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
