"""A small process that outlives `kill -9` of the others, to restart the server or stop it after them."""

import sys
from pathlib import Path

from app.db.embedded.cluster import Cluster

if __name__ == "__main__":
    Cluster(Path(sys.argv[1])).keep(hold=int(sys.argv[2]))
