from pathlib import Path

import pytest

from benthic.base.errors import BenthicError
from benthic.tools.base import CallContext
from benthic.tools.files.patch import ApplyPatch, PatchArguments
from support.file_conversation import make_files, patch_of
from support.machine import Machine, connected
from support.turns import tree


def test_a_patch_lands_whole_or_not_at_all_in_a_sandbox(tmp_path):
    machine, body = Machine(tmp_path / "machine"), "*** Delete File: old\n*** Update File: run\n"
    body += "*** Move to: bin/run\n@@\n-one\n+two\n"
    try:
        with connected(machine) as connection:
            root = Path(connection.files.cwd)
            make_files(root, {"run": "one\r\n", "old": "", "locked": ""})
            (root / "run").chmod(0o755)
            (root / "locked").chmod(0o444)
            before, tool, context = tree(root), ApplyPatch(connection.files), CallContext(tmp_path)
            with pytest.raises(BenthicError, match="No file was changed"):
                tool.run(PatchArguments(input=patch_of(f"{body}*** Update File: locked\n+x\n")), context)
            assert tree(root) == before
            tool.run(PatchArguments(input=patch_of(body)), context)
            assert tree(root)["bin/run"] == ("-rwxr-xr-x", b"two\r\n") and "old" not in tree(root)
    finally:
        machine.power_off()
