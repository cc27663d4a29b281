"""Rewrite the tables of a results directory in the background, soon after decisions."""

from pathlib import Path
from threading import Lock, Timer

from halocline.counting.recount import write_tables
from halocline.counting.results import open_results
from halocline.counting.results_directory import lock_results_directory
from halocline.errors import HaloclineError

MIN_DELAY_SECONDS = 2.0
DELAY_SECONDS_PER_DEPLOYMENT = 0.5  # several times what a deployment's tables take, so that the page stays responsive


class TableUpdater:
    """`is_pending` while the tables may lack a decision. A failed update sets `error`, and is tried again."""

    def __init__(self, directory: Path, deployment_count: int) -> None:
        self.error: str | None = None
        self._directory = directory
        self._delay_seconds = max(MIN_DELAY_SECONDS, DELAY_SECONDS_PER_DEPLOYMENT * deployment_count)
        self._requested_revision = 0
        self._written_revision = 0
        self._timer: Timer | None = None
        self._is_closed = False
        self._state_lock = Lock()
        self._write_lock = Lock()

    @property
    def is_pending(self) -> bool:
        return self._written_revision < self._requested_revision

    def schedule_update(self) -> None:
        with self._state_lock:
            self._requested_revision += 1
            if self._timer is None and not self._is_closed:
                self._timer = Timer(self._delay_seconds, self._run_scheduled_update)
                self._timer.daemon = True
                self._timer.start()

    def update_tables(self) -> None:
        """Rewrite the tables now if they are pending, by the rule that they were last counted with."""
        with self._write_lock:
            revision = self._requested_revision
            if self.is_pending:
                with lock_results_directory(self._directory) as writer:
                    write_tables(writer, open_results(self._directory))
                self._written_revision = revision
                self.error = None

    def close(self) -> None:
        """Stop the timer, and write what is pending."""
        with self._state_lock:
            self._is_closed = True
            if self._timer is not None:
                self._timer.cancel()
        self.update_tables()

    def _run_scheduled_update(self) -> None:
        try:
            self.update_tables()
        except HaloclineError as error:
            self.error = str(error)
        finally:
            with self._state_lock:
                self._timer = None
        if self.is_pending:
            self.schedule_update()
