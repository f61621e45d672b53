//! A private Postgres cluster that the server starts and stops itself.
