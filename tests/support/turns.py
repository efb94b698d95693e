"""Plays recorded turns against real files, with no model."""

import os
import stat
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import replace

from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from benthic.undo.pruning import UndoSettings
from benthic.undo.recorder import Recorder
from benthic.undo.session import Undo
from benthic.workspace.local_files import LocalFiles


class Turns:
    def __init__(self, cwd, thread="one", added=()):
        settings = replace(load_settings(ProjectContext.from_user_cwd(cwd)), added_dirs=tuple(added))
        self.cwd = cwd
        self.settings = UndoSettings.of(settings)
        self.jobs = set()
        self.recorder = Recorder(self.settings, thread, lambda: set(self.jobs))
        self.history = Undo(settings, thread)
        self.notices = []
        self.count = 0

    @contextmanager
    def turn(self):
        self.count += 1
        self.recorder.begin_turn(f"t{self.count}", f"turn {self.count}", self.notices.append)
        yield
        self.recorder.end_turn()
        self.recorder.wait()

    def command(self, text=""):
        return self.recorder.running(text, threading.Event(), lambda: None)

    def run(self, command):
        with self.command(command):
            shell(self.cwd, command)

    def write(self, path, data):
        files = LocalFiles(self.cwd)
        path = files.resolve(str(path))
        with self.recorder.writing([path], threading.Event(), lambda: None):
            files.update(path, lambda old: data)

    def play(self, command):
        with self.turn():
            self.run(command)

    def undo(self):
        return self.apply(self.history.plan_undo())

    def redo(self):
        return self.apply(self.history.plan_redo())

    def apply(self, plan):
        """Returns all that the user would read."""
        preview = self.history.preview(plan)
        return "\n".join(preview + self.history.report(plan, self.history.apply(plan)))


def shell(cwd, command):
    subprocess.run(["bash", "-ec", command], cwd=cwd, check=True)


def tree(root):
    """Every path's type, mode and bytes."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (os.path.join(folder, name) for name in folders + files):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, root)] = (stat.filemode(mode), content)
    return found
