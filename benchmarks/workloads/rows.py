"""A PostgreSQL or MariaDB table to an HTTP endpoint."""

from dataclasses import dataclass
from functools import partial

from benchmarks import peers
from benchmarks.databases import PEOPLE
from benchmarks.meter import Figures
from benchmarks.rig import Rig, open_rig
from benchmarks.tenant import Json, Tenant, expect
from benchmarks.vendors import Endpoint
from benchmarks.workload import GROWTH, US, Sample, Target, Workload, faster_than, figure, memory_under, ratio
from tests.support.mariadb import PASSWORD, mariadb_server

ROWS = 200_000
TABLE = "people"


@dataclass(frozen=True)
class TableSync:
    rig: Rig
    tenant: Tenant
    id: str
    endpoint: Endpoint
    rows: int

    def run(self, sending: int) -> Figures:
        """A run that reads every row, and of which exactly that many arrive."""
        before = self.endpoint.received()
        figures = self.rig.run(self.tenant, self.id, self.endpoint, read=self.rows, delivered=sending)
        expect("Records at the endpoint", self.endpoint.received() - before, sending)
        return figures | {"percent_sent": 100 * sending / self.rows}

    def rerun(self) -> Figures:
        """After a change to every hundredth row."""
        self.rig.warehouse.execute(f"UPDATE {TABLE} SET seats = seats + 1 WHERE id % 100 = 0")
        return self.run(self.rows // 100)


def table_sync(
    rig: Rig,
    rows: int,
    latency: float = 0.1,
    columns: dict[str, str] = PEOPLE,
    table: str = TABLE,
    **rule: Json | str,
) -> TableSync:
    """A new table and its published sync, which by default maps every column as it is."""
    rig.warehouse.create(table, rows, columns)
    tenant, endpoint = rig.tenant(), rig.endpoint(latency)
    ends = {"source": rig.warehouse.source(tenant, table), "destination": endpoint.destination(tenant)}
    sync_id = tenant.publish(ends | {"mapping": {name: name for name in columns}} | rule)
    return TableSync(rig, tenant, sync_id, endpoint, rows)


def _by_peers(rig: Rig, rows: int, latency: float, *names: str) -> Sample:
    if not rig.options.peers:
        return {}
    rig.warehouse.create("warm_up", 10)
    warm_up = {"table": "warm_up", "rows": 10, "url": rig.endpoint(0).url}
    sample = {}
    for name in names:
        endpoint = rig.endpoint(latency)
        job = {"dsn": rig.warehouse.dsn, "table": TABLE, "rows": rows, "url": endpoint.url}
        job |= {"batch_size": endpoint.batch_size, "concurrency": endpoint.concurrency}
        sample[name] = peers.run(rig, f"{name}_rows", job, warm_up, endpoint) | {"records": rows}
        expect(f"Records from {name}", endpoint.received(), rows)
    return sample


def first_load(rig: Rig, latency: float) -> Sample:
    rows = rig.scaled(ROWS)
    return {US: table_sync(rig, rows, latency).run(rows)} | _by_peers(rig, rows, latency, "dlt", "drt")


def few_changed(rig: Rig) -> Sample:
    sync = table_sync(rig, rig.scaled(ROWS, least=100))
    sync.run(sync.rows)
    return {US: sync.rerun()} | _by_peers(rig, sync.rows, 0.1, "dlt")


def none_changed(rig: Rig) -> Sample:
    sync = table_sync(rig, rig.scaled(ROWS, least=100))
    sync.run(sync.rows)
    return {US: sync.run(0)} | _by_peers(rig, sync.rows, 0.1, "dlt")


def tenfold(rig: Rig) -> Sample:
    rows = rig.scaled(ROWS, least=100)
    with open_rig(rig.options) as other:
        tenth = table_sync(other, rows).run(rows)
    sync = table_sync(rig, rows * 10)
    return {"a tenth": tenth, US: sync.run(sync.rows), "1% changed": sync.rerun()}


_MARIADB_PEOPLE = """
CREATE TABLE people (
    id bigint PRIMARY KEY, email varchar(255), first_name varchar(100), last_name varchar(100),
    plan varchar(20), seats int, spent decimal(12, 2), signed_up_at timestamp
);
SET time_zone = '+00:00';
INSERT INTO people
SELECT seq, concat('person', seq, '@example.com'),
    elt(1 + seq % 7, 'Ada', 'Ben', 'Chloé', 'Dev', 'Emil', 'Zoë', 'Hana'), concat('Sample ', seq % 1009),
    elt(1 + seq % 3, 'free', 'team', 'business'), 1 + seq % 50, seq % 99991 / 7.0,
    timestamp '2024-01-01 00:00:00' + INTERVAL 7 * seq SECOND
FROM seq_1_to_{rows}
"""


def _from_mariadb(rig: Rig, rows: int) -> Figures:
    server = rig.closing.enter_context(mariadb_server())
    database = server.create_database()
    server.run(_MARIADB_PEOPLE.format(rows=rows), database)
    tenant, endpoint = rig.tenant(), rig.endpoint(0.1)
    connection_id = tenant.connect("mysql", config=server.config(database), secret={"password": PASSWORD})
    source = {"connection_id": connection_id, "query": "SELECT * FROM people", "key": "id"}
    rule = {"source": source, "destination": endpoint.destination(tenant)}
    sync_id = tenant.publish(rule | {"mapping": {name: name for name in PEOPLE}})
    return TableSync(rig, tenant, sync_id, endpoint, rows).run(rows)


def mariadb_beside_postgres(rig: Rig) -> Sample:
    rows = rig.scaled(ROWS)
    with open_rig(rig.options) as other:
        postgres = table_sync(other, rows).run(rows)
    return {US: _from_mariadb(rig, rows), "PostgreSQL": postgres}


WORKLOADS = (
    Workload(
        "3",
        "200,000 rows to HTTP, 100 ms a call",
        partial(first_load, latency=0.1),
        (faster_than("dlt", 1.1), faster_than("drt")),
        repeat=3,
    ),
    Workload(
        "4",
        "200,000 rows to HTTP, no latency",
        partial(first_load, latency=0),
        (Target("Time", figure("seconds"), "s", "at most", 2), faster_than("dlt"), faster_than("drt")),
        repeat=3,
    ),
    Workload(
        "5",
        "200,000 rows again, 1% changed",
        few_changed,
        (faster_than("dlt", 6), Target("Rows sent", figure("percent_sent"), "%", "at most", 1)),
        repeat=3,
    ),
    Workload(
        "5-quiet", "200,000 rows again, nothing changed", none_changed, (faster_than("dlt", 12),), repeat=3
    ),
    Workload(
        "10-rows",
        "2 million rows to HTTP, 100 ms a call",
        tenfold,
        (
            *GROWTH,
            memory_under(300),
            Target("Rows sent after 1% changed", figure("percent_sent", "1% changed"), "%", "at most", 1),
        ),
    ),
    Workload(
        "14-mariadb",
        "200,000 MariaDB rows to HTTP, 100 ms a call",
        mariadb_beside_postgres,
        (Target("Time, against PostgreSQL's", ratio("seconds", US, "PostgreSQL"), "x", "at most", 1.2),),
        repeat=3,
    ),
    Workload(
        "14-mariadb-large",
        "2 million MariaDB rows to HTTP, 100 ms a call",
        lambda rig: {US: _from_mariadb(rig, rig.scaled(ROWS * 10))},
        (memory_under(300),),
    ),
)
