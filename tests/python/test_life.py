"""How communicators begin and end, and that no end crashes or hangs the interpreter."""

import copy
import threading

import numpy as np
import pytest

import devccl


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"unique_id": "text"}, TypeError, "must be the bytes from devccl.unique_id"),
        ({"unique_id": b"short"}, ValueError, "128 bytes, not 5"),
        ({"unique_id": bytes(128)}, ValueError, "unique id is damaged"),
        ({"rank": 1}, ValueError, "rank"),
        ({"size": None}, TypeError, "`size` must be an integer"),
        ({"device": 99}, devccl.Error, "cannot use device 99"),
    ],
)
def test_a_bad_argument_of_init_is_named(arguments, kind, words):
    with pytest.raises(kind, match=words):
        devccl.Communicator(**{"unique_id": devccl.unique_id(), "rank": 0, "size": 1} | arguments)


def test_split(ranks):
    def body(comm):
        if (part := comm.split(None if comm.rank == 1 else 4, -comm.rank)) is None:
            return None
        with part:
            part.all_reduce(total := np.array([comm.rank + 1]))
            return part.rank, part.size, part.device, total[0]

    assert ranks(3, body) == [(1, 2, 0, 4), None, (0, 2, 2, 4)]


def test_a_closed_communicator_says_so(alone):
    window = alone.symmetric(1, "int8")
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(alone)
    alone.close()
    for call in (lambda: alone.all_reduce(np.zeros(1)), alone.dev_comm, alone.check, lambda: window.handle):
        with pytest.raises(devccl.ClosedError, match="closed"):
            call()
    window.close()
    alone.abort()
    assert repr(alone) == "<Communicator: rank 0 of 1, cpu device 0, closed>"


def test_an_exception_ends_the_other_ranks_waits(ranks):
    def body(comm):
        if comm.rank == 1:
            with pytest.raises(KeyError), comm:
                raise KeyError
        else:
            with pytest.raises(devccl.RemoteError, match="rank 1"):
                comm.all_reduce(np.zeros(1))

    ranks(2, body)


def test_another_thread_can_abort_a_wait(ranks):
    aborted = threading.Event()

    def body(comm):
        if comm.rank == 0:
            threading.Timer(0.2, comm.abort).start()
            with pytest.raises(devccl.ClosedError):
                comm.all_reduce(np.zeros(1))
            aborted.set()
        assert aborted.wait(100)

    ranks(2, body)


# Rank 1 stays away, and `comm` is rank 0.
PAIR = """
import os, signal, sys, threading, time
token = devccl.unique_id()
(other := threading.Thread(target=lambda: devccl.Communicator(token, 1, 2, device=1))).start()
comm = devccl.Communicator(token, 0, 2)
other.join()
"""


def test_ctrl_c_ends_a_wait(script):
    text = """
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt():
    while sys._current_frames()[threading.main_thread().ident].f_code.co_name != "synchronize":
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt, daemon=True).start()
try:
    comm.all_reduce(np.zeros(1))
except KeyboardInterrupt:
    print(comm.closed)
"""
    assert script(PAIR + text, timeout=60, check=True).stdout == "True\n"


IN_A_DAEMON = """
import contextlib
def call():
    with contextlib.suppress(devccl.Error):
        {}
threading.Thread(target=call, daemon=True).start()
time.sleep(0.3)
"""
ENDINGS = {
    "open": "",
    "daemon in a collective": IN_A_DAEMON.format("comm.all_reduce(np.zeros(1))"),
    "daemon in set-up": IN_A_DAEMON.format("comm.symmetric(1, 'int8')"),
    "daemon in init": IN_A_DAEMON.format("devccl.Communicator(devccl.unique_id(), 0, 2)"),
    "daemon that keeps calling": IN_A_DAEMON.format("while True: devccl._native.Stream(0)"),
    "views in a cycle": """
solo = devccl.Communicator(devccl.unique_id(), 0, 1)
class Late:
    def __del__(self):
        self.view[:] = 1
late = Late()
late.view, late.self = solo.symmetric(9, "int8").local, late
""",
    "a forked child": """
solo = devccl.Communicator(devccl.unique_id(), 0, 1)
view = solo.symmetric(9, "int8").local
view[:] = 5
if os.fork() == 0:
    try:
        devccl.Communicator(bytes(128), 0, 1)
    except devccl.UsageError as error:
        sys.exit(not (solo.closed and "fork" in str(error)))
assert os.wait()[1] == 0
solo.all_reduce(view)
assert view.sum() == 45
""",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_interpreter_ends_quietly(script, ending):
    output = script(PAIR + ENDINGS[ending], timeout=60, env={"PYTHONWARNINGS": "ignore::DeprecationWarning"})
    assert (output.returncode, output.stderr) == (0, "")


@pytest.mark.parametrize(
    ("ending", "news"), [("pass", "fine"), ("raise KeyError", "stopped"), ("sys.exit(3)", "stopped")]
)
def test_only_an_exit_with_a_failure_stops_the_other_process(script, ending, news):
    text = f"""
import subprocess, sys, time
if sys.argv[1:]:
    comm = devccl.Communicator(bytes.fromhex(sys.argv[1]), 1, 2)
    sys.stdin.read()
    {ending}
else:
    token = devccl.unique_id()
    other = subprocess.Popen([sys.executable, __file__, token.hex()], stdin=subprocess.PIPE)
    comm = devccl.Communicator(token, 0, 2)
    other.stdin.close()
    try:
        for _ in range(600 if other.wait() else 5):
            time.sleep(0.1)
            comm.check()
        print("fine")
    except devccl.RemoteError:
        print("stopped")
"""
    assert script(text, check=True).stdout == news + "\n"


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize(("device", "words"), [(99, "cannot use device 99"), ("cpu", "`device` must be an integer")])
def test_one_rank_s_bad_device_fails_the_init_on_all(device, words):
    unique_id = devccl.unique_id()
    with pytest.raises((TypeError, devccl.Error), match=words):
        devccl.Communicator(unique_id, 1, 2, device=device)
    with pytest.raises(devccl.Error, match=f"failed on rank 1: {words}"):
        devccl.Communicator(unique_id, 0, 2)
