import asyncio
import contextvars
import subprocess
import sys
import threading
from functools import partial

import pytest

from norma.system.threads import in_thread, invoke, run_blocking, wake_from_anywhere

user = contextvars.ContextVar("user")


async def whoami():
    return user.get()


def output_of(script):
    head = "import asyncio, os, signal, threading\nfrom norma.system.threads import *\n"
    done = subprocess.run([sys.executable, "-c", head + script], capture_output=True, timeout=30)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode().split()


async def test_no_function_waits_behind_another():
    barrier = threading.Barrier(64, timeout=20)
    places = await asyncio.gather(*(in_thread(barrier.wait) for _ in range(64)))
    assert sorted(places) == list(range(64))


async def test_errors_cross_back():
    with pytest.raises(ZeroDivisionError):
        await in_thread(divmod, 1, 0)
    with pytest.raises(RuntimeError, match="StopIteration"):
        await in_thread(next, iter([]))


@pytest.mark.parametrize("function", [user.get, whoami, partial(whoami), lambda: whoami()])
async def test_any_kind_of_function_runs_in_the_callers_context(function):
    user.set("ada")
    assert await invoke(function) == "ada"


async def test_a_future_is_woken_from_a_thread_however_often():
    future = asyncio.get_running_loop().create_future()
    await in_thread(lambda: [wake_from_anywhere(future) for _ in range(2)])
    assert await future is None


async def test_blocking_calls_work_inside_a_loop_and_inside_each_other():
    async def nest(depth):
        return run_blocking(nest(depth - 1)) if depth else user.get()

    user.set("ada")
    assert await nest(3) == "ada"


def test_blocking_calls_share_a_loop_which_survives_their_errors():
    async def loop():
        return asyncio.get_running_loop()

    async def leave():
        sys.exit(3)

    first = run_blocking(loop())
    with pytest.raises(SystemExit):
        run_blocking(leave())
    assert run_blocking(loop()) is first


def test_an_abandoned_function_does_not_hold_up_the_exit():
    script = (
        "async def main(): in_thread(threading.Event().wait)\nasyncio.run(main()); print('out')"
    )
    assert output_of(script) == ["out"]


def test_ctrl_c_waits_for_the_work_to_clean_up():
    script = """
async def work():
    try:
        await asyncio.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.01)
        print("cleaned")
signal.signal(signal.SIGINT, signal.default_int_handler)
try: run_blocking(work())
except KeyboardInterrupt: print("interrupted")
"""
    assert output_of(script) == ["cleaned", "interrupted"]


def test_a_forked_child_gets_threads_of_its_own():
    script = """
import warnings; warnings.simplefilter("ignore", DeprecationWarning)
run_blocking(invoke(int))
if os.fork(): os.wait()
print(run_blocking(invoke(int, "7")), flush=True)
"""
    assert output_of(script) == ["7", "7"]
