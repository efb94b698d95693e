from support.dcode import write
from support.file_conversation import patch_of
from support.model_server import Call


def test_a_patch_is_one_edit_with_a_diff_for_each_file(editor, server, project):
    write(project / "a.txt", "one\n")
    body = "*** Update File: a.txt\n*** Move to: b.txt\n@@\n-one\n+two\n*** Add File: c.txt\n+new\n"
    server.script(Call("apply_patch", input=patch_of(body)), "Done.")
    editor.say("go", choosing=["allow_once"])
    (call,) = editor.calls()
    diffs = [(each["path"], each["newText"]) for each in call["content"] if each["type"] == "diff"]
    assert call["kind"] == "edit" and "moved from a.txt" in str(call["content"])
    assert diffs == [(f"{project}/b.txt", "two\n"), (f"{project}/c.txt", "new\n")]
