"""Calls the file tools as one conversation would, with the notes of earlier results at hand."""

from dataclasses import replace

from benthic.tools.base import CallContext
from benthic.tools.file_tools import file_tools
from benthic.tools.files.patch import ApplyPatch
from benthic.workspace.local_files import LocalFiles


class FileConversation:
    def __init__(self, project, accepts_images=False):
        self.tools = {tool.name: tool for tool in file_tools(LocalFiles(project))}
        self.tools["apply_patch"] = ApplyPatch(LocalFiles(project))
        self.notes = {}
        self.context = CallContext(project.parent / "logs", accepts_images, recall=self.notes.get)

    def ask(self, method, name, **arguments):
        tool = self.tools[name]
        args = tool.arguments(**arguments)
        return getattr(tool, method)(args, replace(self.context, action=tool.action(args, self.context)))

    def run(self, name, **arguments):
        result = self.ask("run", name, **arguments)
        self.notes.update(result.notes)
        return result

    def read(self, path, **options):
        return self.run("read_file", file_path=str(path), **options)

    def write(self, path, content):
        return self.run("write_file", file_path=str(path), content=content)

    def edit(self, path, old, new, **options):
        return self.run("edit_file", file_path=str(path), old_string=old, new_string=new, **options)

    def patch(self, body):
        return self.run("apply_patch", input=patch_of(body))

    def grep(self, pattern, **options):
        return self.run("grep", pattern=pattern, **options).text

    def glob(self, pattern, **options):
        return self.run("glob", pattern=pattern, **options).text


def patch_of(body):
    return f"*** Begin Patch\n{body}*** End Patch"


def make_files(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
