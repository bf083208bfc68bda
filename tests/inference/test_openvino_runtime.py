import subprocess
import sys

FIRST_CALLS_TOGETHER = """
import pathlib, sys, threading
from octdaemon.inference.bundle import load_bundle
from octdaemon.inference.openvino_runtime import load_ensemble
from openvino import _ov_api  # only now, when its telemetry is kept out

bundle = load_bundle("starter")
graph, probes = load_ensemble(bundle, pathlib.Path(sys.argv[1]), "fp32"), bundle.probes()
together, dispatch = threading.Barrier(4), _ov_api._data_dispatch
_ov_api._data_dispatch = lambda *arguments, **options: (together.wait(), dispatch(*arguments, **options))[1]
sys.setswitchinterval(1e-6)
for _ in range(together.parties):
    threading.Thread(target=graph, args=(probes["images"][0], probes["features"][0])).start()
"""


def test_threads_that_make_a_processs_first_calls_together_do_not_deadlock(cache_dir):
    ran = subprocess.run([sys.executable, "-c", FIRST_CALLS_TOGETHER, cache_dir], capture_output=True, timeout=120)
    assert (ran.returncode, ran.stderr) == (0, b"")
