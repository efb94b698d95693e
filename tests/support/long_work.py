"""Scripts for work that fills a context window."""

from support.dcode import write
from support.model_server import Call


def is_summary(request):
    return "handover" in request.system


def working(server, steps, summary):
    steps = iter(steps)
    server.respond = lambda request: summary if is_summary(request) else next(steps)


def reads(project, count, size):
    names = [
        write(project / f"part{n}.txt", f"marker-{n}\n" + "some words here\n" * (size // 16)).name
        for n in range(count)
    ]
    return [Call("read_file", file_path=name, limit=2000) for name in names]
