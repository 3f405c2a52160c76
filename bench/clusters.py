"""Rows of the table again, on two Dask workers of one core each, beside a plain call on the same two cores."""

from dataclasses import replace
from functools import partial

from bench.row import OURS, Contender, Row

WORKERS, CHUNKS_A_WORKER = 2, 2
PLAIN = "plain call"
MOST_TIMES_AS_LONG = 2


def _on_workers(ours: Contender, a, b):
    """The workers hold the layers already, as they would those that they had read or computed."""
    import dask.array as da
    from distributed import Client, wait

    client = Client(n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    rows = -(-len(a[0]) // (WORKERS * CHUNKS_A_WORKER))
    sides = [[da.from_array(x, (rows, -1)).persist() for x in side] for side in (a, b)]
    wait(sides)
    call = ours.prepare(*sides)
    return lambda: (call(), client)[0]  # which keeps the cluster alive


def on_cluster(key: str, row: Row) -> Row:
    ours = row.contenders[0]
    contenders = [Contender(OURS, partial(_on_workers, ours), "distributed"), replace(ours, name=PLAIN)]
    title = f"on two Dask workers: {row.title}"
    return Row(key, title, row.inputs, contenders, row.reference, speedup=1 / MOST_TIMES_AS_LONG, rival=PLAIN)
