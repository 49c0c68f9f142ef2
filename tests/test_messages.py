"""What uda says, and when it keeps quiet."""

import threading

from uda.messages import log, quietly


def test_a_quiet_thread_silences_no_other_and_leaves_nothing_behind(caplog):
    entered, leave = threading.Event(), threading.Event()

    def read():
        with quietly():
            log.warning("thrown away")
            entered.set()
            leave.wait()

    (thread := threading.Thread(target=read)).start()
    entered.wait()
    log.warning("meanwhile")
    with quietly():
        leave.set()
        thread.join()
    log.warning("afterwards")
    assert caplog.messages == ["meanwhile", "afterwards"]
