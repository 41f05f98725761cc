"""dlt, PostgreSQL to HTTP: Arrow from end to end, and one Parquet file for each load worker."""

import math

import dlt
import orjson
import pyarrow
from dlt.sources.helpers import requests
from dlt.sources.sql_database import sql_table
from jobs import serve


def work(dsn: str, table: str, rows: int, url: str, batch_size: int, concurrency: int) -> None:
    share = math.ceil(rows / concurrency / batch_size) * batch_size
    dlt.config["data_writer.file_max_items"] = share
    dlt.config["load.workers"] = concurrency

    @dlt.destination(batch_size=batch_size, loader_file_format="parquet", skip_dlt_columns_and_tables=True)
    def endpoint(batch: pyarrow.RecordBatch, table: dict) -> None:
        # Arrow writes decimals and times as text far faster than Python does.
        slow = (pyarrow.types.is_decimal, pyarrow.types.is_timestamp)
        fields = [f.with_type(pyarrow.string()) if any(t(f.type) for t in slow) else f for f in batch.schema]
        body = orjson.dumps({"records": batch.cast(pyarrow.schema(fields)).to_pylist()})
        requests.post(url, data=body, headers={"Content-Type": "application/json"})

    source = sql_table(
        dsn.replace("postgresql:", "postgresql+psycopg2:"),
        table,
        backend="connectorx",
        chunk_size=share,
        backend_kwargs={"conn": dsn, "return_type": "arrow_stream", "batch_size": share},
    )
    dlt.pipeline(table, destination=endpoint).run(source)


serve(work)
