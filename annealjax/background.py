"""Native compilers release the GIL, so they can work while Python traces the next program."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


def started[Result](work: Callable[[], Result]) -> Future[Result]:
    """The work, on a thread of its own. The process waits for it before it exits."""
    pool = ThreadPoolExecutor(1, thread_name_prefix="annealjax-compile")
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future


def finished[Result](result: Result) -> Future[Result]:
    """A result that is already there."""
    future = Future[Result]()
    future.set_result(result)
    return future
