"""A query on a tenant's database as a source, for any database that has a `Session` and a `Dialect`.

`source` is the entry. A read is planned in `cursor`, spelled in `statements`, streamed by `window` and
buffered by `spool`, and `rows` turns its rows into records. `checksums` spares it the rows that are the same.
"""
