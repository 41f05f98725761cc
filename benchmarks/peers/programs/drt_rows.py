"""drt, PostgreSQL to HTTP: batch bodies and no rate limit.

One sync sends one request at a time, so the table is split into a sync for each thread.
"""

import math
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from drt.cli.main import app
from jobs import serve


def write(path: Path, content: dict) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(content))


def work(dsn: str, table: str, rows: int, url: str, batch_size: int, concurrency: int) -> None:
    address = urlsplit(dsn)
    profile = {"type": "postgres", "host": address.hostname, "port": address.port, "dbname": address.path[1:]}
    profile |= {"user": address.username, "password": address.password}
    write(Path.home() / ".drt" / "profiles.yml", {"default": profile})
    write(Path("drt_project.yml"), {"name": "benchmark", "profile": "default"})
    shutil.rmtree("syncs", ignore_errors=True)

    share = math.ceil(rows / concurrency / batch_size) * batch_size
    destination = {
        "type": "rest_api",
        "url": url,
        "headers": {"Content-Type": "application/json"},
        "body_mode": "batch",
        "batch_template": '{"records": {{ rows | tojson_safe }}}',
        "max_records_per_request": batch_size,
    }
    # It opens a new HTTP client for each of its own batches, so those are large.
    options = {"mode": "full", "batch_size": 25 * batch_size, "rate_limit": {"requests_per_second": 0}}
    for start in range(0, rows, share):
        name, model = (
            f"{table}_{start}",
            f"SELECT * FROM {table} WHERE id > {start} AND id <= {start + share}",
        )
        sync = {"name": name, "model": model, "destination": destination, "sync": options}
        write(Path("syncs", f"{name}.yml"), sync)
    if app(["run", "--quiet", "--threads", str(concurrency)], standalone_mode=False):
        raise RuntimeError("drt failed.")


serve(work)
