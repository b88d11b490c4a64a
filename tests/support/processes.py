"""A call in a process of its own, for what a process can set only once."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()
