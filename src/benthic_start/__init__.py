"""The commands' entry points, which keep PYTHONPATH from putting a project's files in place of our modules.

This is outside `benthic` so that it runs before that name is looked up. It imports only what Python has
loaded by then, and leaves the variable itself for the project's commands.
"""

import gc
import os
import sys

# Lazy imports change when a module's code runs, so they are kept to the libraries that we test them with.
# Any other, such as a provider's `class_path`, imports as its author expects.
_IMPORT_LAZILY = frozenset(
    {"benthic", "langchain", "langchain_core", "langgraph", "langgraph_sdk", "langsmith"}
    | {"langchain_anthropic", "langchain_google_genai", "langchain_openai", "anthropic", "google", "openai"}
    | {"anyio", "dotenv", "httpcore2", "httpx", "httpx2", "pydantic", "requests", "urllib3"}
    | {"charset_normalizer", "opentelemetry", "PIL", "websockets"}
    | sys.stdlib_module_names
)
# Imports make many objects and no garbage, and lazy ones go on until the first reply.
# Many more would let old requests pile up, which Anthropic's client leaves in cycles.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def dcode() -> int:
    """A project's code isn't trusted, so not even an optional import may find it."""
    if taken := _take_pythonpath():
        from benthic.settings.paths import ProjectContext

        try:
            project = os.path.join(ProjectContext.from_user_cwd(".").root, "")
        except OSError:  # the working folder is gone, which `main` reports
            project = os.sep
        # The user's own folders stay, since a provider's `class_path` may need them.
        sys.path += [entry for entry in taken if not os.path.join(entry, "").startswith(project)]
    tune_imports()
    from benthic.cli.main import main

    code = main()
    gc.freeze()  # or Python would take the libraries apart, object by object, before it exits
    return code


def tune_imports() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if sys.version_info >= (3, 15):
        sys.set_lazy_imports_filter(_imports_lazily)
        sys.set_lazy_imports("all")


def _imports_lazily(importer: str, *_: object) -> bool:
    """A vendor's SDK is an extra, and its absence must show where we can say how to install it."""
    return importer.partition(".")[0] in _IMPORT_LAZILY and not importer.startswith("benthic.remote.vendors")


def mda() -> int:
    search_pythonpath_last()
    from benthic.mda.main import main

    return main()


def search_pythonpath_last() -> None:
    """Lets a served agent import from PYTHONPATH whatever is not installed."""
    sys.path += _take_pythonpath()


def _take_pythonpath() -> list[str]:
    """Removes the variable's folders from the import path, and returns them."""
    if not (given := os.environ.get("PYTHONPATH")):
        return []
    import site

    # Python lists a folder once, so one of its own that the variable repeats has no other entry.
    library = os.path.dirname(os.__file__)
    packages = {*site.getsitepackages(), site.getusersitepackages()}
    named = set(map(_absolute, given.split(os.pathsep))) - {library, f"{library}/lib-dynload", *packages}
    taken = [entry for entry in sys.path if entry in named]
    sys.path[:] = [entry for entry in sys.path if entry not in named]
    if (ours := os.path.dirname(os.path.dirname(__file__))) in taken:  # as after `pip install --target`
        taken.remove(ours)
        first = next((index for index, entry in enumerate(sys.path) if entry in packages), len(sys.path))
        sys.path.insert(first, ours)
    return taken


def _absolute(path: str) -> str:
    try:
        return os.path.abspath(path)
    except OSError:
        return path
