import psutil

from narrows_loadgen.processes import wait_until


def assert_all_end(processes):
    def left():
        return [process for process in processes if not _has_ended(process)]

    wait_until(lambda: not left(), 30, lambda: f"Left behind: {left()}")


def _has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
