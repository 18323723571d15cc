"""Programs that tests/batch/test_ray.py runs, each in a process of its own and on a private cluster."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import ray

from wgrt.batch import cluster, job, map_parquet
from wgrt.batch.cluster import private
from wgrt.cli.main import main
from wgrt.errors import Error

MIDDLE = 420  # a row in the second batch of its block


def note(name, **facts):
    with open(name, "a") as file:
        print(json.dumps(facts), file=file)


class Watched(job.Worker):
    """Notes each batch, and calls `midway` the first time that the middle row has been computed."""

    def __call__(self, table):
        result, ids = super().__call__(table), table["id"].to_pylist()
        where = {"adapter": self._session._context.options.adapter_index, "given": ray.get_gpu_ids()}
        note("batches", pid=os.getpid(), node=ray.get_runtime_context().get_node_id(), ids=ids, **where)
        if MIDDLE in ids and not Path("victim").exists():
            self.midway()
        return result


class Killed(Watched):
    def midway(self):
        import psutil  # Ray brings it

        driver = psutil.Process(int(os.environ["DRIVER"]))
        for process in [driver, *driver.children(recursive=True)]:
            try:
                hosts = [end.ip for x in process.net_connections() for end in (x.laddr, x.raddr) if end]
                note("processes", command=" ".join(process.cmdline()), hosts=hosts)
            except psutil.NoSuchProcess:
                pass
        note("victim", pid=os.getpid())
        os.kill(os.getpid(), signal.SIGKILL)


class Stuck(Watched):
    def midway(self):
        note("victim", node=ray.get_runtime_context().get_node_id())
        time.sleep(600)


def kill_a_worker(*arguments):
    os.environ["DRIVER"], job.Worker = str(os.getpid()), Killed
    sys.argv[1:] = arguments
    main()


class Crashing(job.Worker):
    @property
    def _session(self):
        note("crashes", pid=os.getpid())
        assert len(Path("crashes").read_text().splitlines()) < 6, "it would go on for ever"
        os.kill(os.getpid(), signal.SIGKILL)


def lose_a_machine_and_then_fail():
    from ray.cluster_utils import Cluster

    def remove_the_victim():
        while not (Path("victim").exists() and (victim := Path("victim").read_text())):
            time.sleep(0.05)
        machines.remove_node(next(node for node in nodes if node.node_id in victim), allow_graceful=False)

    job.Worker = Stuck
    with private():
        machines = Cluster(initialize_head=True, head_node_args={"num_cpus": 2, "include_dashboard": False})
        try:
            nodes = [machines.add_node(num_cpus=0, num_gpus=1) for _ in range(3)]
            threading.Thread(target=remove_the_victim, daemon=True).start()
            with cluster(machines.address):
                map_parquet("model.onnx", ["data"], "out", batch_size=20, workers=2)
                for job.Worker in Watched, Crashing:
                    try:
                        map_parquet("model.onnx", ["bad.parquet"], "out", workers=1, overwrite=True)
                    except Error as error:
                        note("errors", message=str(error))
        finally:
            machines.shutdown()
